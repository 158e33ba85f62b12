#include "system/preconditioner.hpp"

#include "factor/cholesky_factor.hpp"
#include "factor/qr_factor.hpp"
#include "linalg/blocks.hpp"
#include "linalg/triangular.hpp"
#include "runtime/memory.hpp"

namespace ridgekit {

Preconditioner::Preconditioner(const SparseSystem& system, double shift, const Vector& diagonal,
                               Indices block, double gain)
    : null_rows(0, diagonal.size()), scales_(inverse_roots(diagonal)), block_(std::move(block)) {
  const Index size = std::ssize(block_), n = system.roots.size();
  if (size == 0) return;
  const Moments& whole = system.summary.moments();
  const SparseMatrix columns(n, size, system.sparse.x().by_columns().pick(block_), false);
  const DataRows rows({columns, system.targets.leftCols(1), system.sparse.weights.transpose()});
  Summary summary(rows, whole.is_centred);
  const Semidefinite prior = system.prior.pick(block_);
  const Penalty penalty(prior);
  const double limit = std::min(kRefinementLimit, rank_limit(whole, Penalty(system.prior), shift));
  if (auto cholesky = CholeskyFactor::of(summary.moments(), penalty, shift, limit)) {
    triangle_ = std::move(cholesky->r);
  } else {
    const QrFactor::RankRule rule{take_columns(system.raw_squares, block_), system.threshold()};
    const QrFactor factor(summary, penalty, shift, nullptr, &rule);
    triangle_ = factor.triangle();
    if (const ColumnBasis* basis = factor.basis()) {
      null_rows = zeros(size - basis->rank(), diagonal.size());
      put_columns(basis->null_rows(), block_, null_rows);
      for (const Index d : basis->dependent()) scales_[block_[d]] = 0;
      Indices independent;
      for (const Index b : basis->basis()) independent.push_back(block_[b]);
      block_ = std::move(independent);
      triangle_ = basis->triangle();
    }
  }
  triangle_ /= gain;
  for (const Index j : block_) scales_[j] = 1;
}

void Preconditioner::to_features(const Matrix& u, Matrix& w) const {
  scale_rows(scales_, u, w);
  if (block_.empty()) return;
  Matrix part = take_rows(w, block_);
  solve_upper(triangle_, part);
  put_rows(part, block_, w);
}

void Preconditioner::from_features(Matrix& g) const {
  scale_rows(scales_, g, g);
  if (block_.empty()) return;
  Matrix part = take_rows(g, block_);
  solve_upper_transposed(triangle_, part);
  put_rows(part, block_, g);
}

double Preconditioner::amplification(const Vector& norms) const {
  Vector growth = norms.cwiseProduct(scales_);
  for (const Index j : block_) growth[j] = 0;
  if (block_.empty()) return growth.maxCoeff();
  return std::max(growth.maxCoeff(),
                  std::sqrt(scaled_inverse_norm(triangle_, take_columns(norms, block_), 0)));
}

}  // namespace ridgekit

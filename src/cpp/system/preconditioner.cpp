#include "system/preconditioner.hpp"

#include "factor/cholesky_factor.hpp"
#include "factor/ladder.hpp"
#include "factor/qr_factor.hpp"
#include "linalg/blocks.hpp"
#include "linalg/triangular.hpp"
#include "runtime/memory.hpp"

namespace ridgekit {
namespace {

// For some columns of a design, whose rank is judged as in the whole.
class BlockRungs final : public Rungs {
 public:
  BlockRungs(Summary& summary, const Penalty& penalty, QrFactor::RankRule rule)
      : summary_(summary), penalty_(penalty), rule_(std::move(rule)) {}

  Penalty penalty() const override { return penalty_; }
  std::shared_ptr<const Factor> cholesky(double shift, double limit) override {
    return CholeskyFactor::of(summary_.moments(), penalty_, shift, limit);
  }
  Careful careful(double shift, double, const Problems*) override {
    return {std::make_shared<QrFactor>(summary_, penalty_, shift, nullptr, &rule_)};
  }

 private:
  Summary& summary_;
  Penalty penalty_;
  QrFactor::RankRule rule_;
};

}  // namespace

Preconditioner::Preconditioner(const SparseSystem& system, double shift, const Vector& diagonal,
                               Indices block, double gain)
    : null_rows(0, diagonal.size()), scales_(inverse_roots(diagonal)), block_(std::move(block)) {
  const Index size = std::ssize(block_), n = system.roots.size();
  if (size == 0) return;
  const Moments& whole = system.summary.moments();
  std::vector<std::int32_t> places(diagonal.size(), -1);
  for (std::int32_t b = 0; b < size; ++b) places[block_[b]] = b;
  const SparseMatrix columns(n, size, system.sparse.x().by_rows().select(places), true);
  const DataRows rows({columns, system.targets.leftCols(1), system.sparse.weights.transpose()});
  Summary summary(rows, whole.is_centred);
  const Semidefinite prior = system.prior.pick(block_);
  const double limit = std::min(kRefinementLimit, rank_limit(whole, Penalty(system.prior), shift));
  QrFactor::RankRule rule{take_columns(system.raw_squares, block_), system.threshold()};
  Ladder ladder(std::make_unique<BlockRungs>(summary, Penalty(prior), std::move(rule)),
                {limit, false, false});
  ladder.climb(Vector::Constant(1, shift), [&](const Ladder::Rung& rung) {
    take_triangle(rung.factor);
    return true;
  });
  triangle_ /= gain;
  for (const Index j : block_) scales_[j] = 1;
}

void Preconditioner::take_triangle(const Factor& factor) {
  if (!factor.is_orthogonal()) {
    triangle_ = static_cast<const CholeskyFactor&>(factor).r;
    return;
  }
  const auto& qr = static_cast<const QrFactor&>(factor);
  const ColumnBasis* const basis = qr.basis();
  triangle_ = basis ? basis->triangle() : Matrix(qr.triangle());
  if (!basis) return;
  null_rows = zeros(std::ssize(basis->dependent()), scales_.size());
  put_columns(basis->null_rows(), block_, null_rows);
  for (const Index d : basis->dependent()) scales_[block_[d]] = 0;
  Indices independent;
  for (const Index b : basis->basis()) independent.push_back(block_[b]);
  block_ = std::move(independent);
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

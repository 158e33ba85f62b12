#include "factor/woodbury_factor.hpp"

#include "factor/cholesky_factor.hpp"
#include "linalg/cholesky.hpp"
#include "linalg/product.hpp"
#include "runtime/memory.hpp"

namespace ridgekit {
namespace {

// Up to this condition, a step of refinement gains two digits or more.
constexpr double kWoodburyLimit = 1e-2 / kEpsilon;
// The last rows of a root belong to its smoothest directions, which would cancel the most.
constexpr Index kSmoothRows = 16;
// Rows are transposed in blocks that stay in the cache.
constexpr Index kTransposedRows = 32;

}  // namespace

std::unique_ptr<WoodburyFactor> WoodburyFactor::of(const Summary& summary, const Penalty& penalty,
                                                   double shift) {
  const Moments& moments = summary.moments();
  const SparseRoot& root = *penalty.sparse_root();
  const Index n = summary.source()->n_rows, p = moments.n_features;
  const double limit = std::min(kWoodburyLimit, rank_limit(moments, penalty, shift) / p);
  if (shift == 0 || std::ssize(root.free) > n || limit < 1) return {};
  auto factor = std::make_unique<WoodburyFactor>(root, shift);

  Matrix& penalised = factor->penalised_ = uninitialised(p, n);
  for_each_centred_block(
      *summary.source(), moments, kTransposedRows, 0, n, [&](RowBlock& block, Index first) {
        ArrayView(block.features()).transposed().copy_to(&penalised(0, first), n);
      });
  root.solve_transposed(penalised);
  Indices& apart = factor->apart_ = root.free;
  const Index n_smooth = std::min(kSmoothRows, std::ssize(root.rows));
  for (const auto& row : std::span(root.rows).last(n_smooth)) apart.push_back(row[0].column);
  factor->of_apart_ = transpose_of(take_rows(penalised, apart));
  for (const Index j : apart) penalised.row(j).setZero();

  Matrix& r = factor->r_ = zeros(n, n);
  add_row_gram(ArrayView(penalised).transposed(), r);
  const double cancellation = r.trace() / shift;
  r.diagonal().array() += shift;
  if (!(cancellation <= limit) || !cholesky(MatrixRef(r))) return {};
  solve_upper_transposed(r, factor->of_apart_);
  Matrix& complement = factor->complement_ =
      shift * product(factor->of_apart_.transpose(), factor->of_apart_);
  complement.diagonal().tail(n_smooth).array() += shift;
  if (!cholesky(MatrixRef(complement))) return {};

  Vector scales(p);
  for (Index j = 0; j < p; ++j)
    scales[j] = std::sqrt(moments.summed_squares[j] + shift * penalty.diagonal(j));
  factor->condition_ = cancellation + inverse_norm(p, [&](MatrixRef x) {
                         x = scales.asDiagonal() * x;
                         factor->solve({}, x);
                         x = scales.asDiagonal() * x;
                       });
  return factor->condition_ <= limit ? std::move(factor) : nullptr;
}

void WoodburyFactor::solve(const Vector&, MatrixRef columns) const {
  root_.solve_transposed(columns);
  Matrix dual = product(penalised_.transpose(), columns), solved = take_rows(columns, apart_);
  solve_upper_transposed(r_, dual);
  add_product(-1, of_apart_.transpose(), dual, solved);
  solve_factored(complement_, solved);
  add_product(shift_, of_apart_, solved, dual);
  solve_upper(r_, dual);
  add_product(-1, penalised_, dual, columns);
  columns /= shift_;
  put_rows(solved, apart_, columns);
  root_.solve(columns);
}

}  // namespace ridgekit

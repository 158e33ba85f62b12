#include "factor/rounded_factor.hpp"

#include "factor/cholesky_factor.hpp"
#include "linalg/cholesky.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {

RoundedFactor::RoundedFactor(const Vector& sizes)
    : Factor(kCholesky),
      r_(sizes.size(), float_row_stride(sizes.size())),
      inverse_scales_(sizes.cwiseSqrt().cwiseInverse()) {
  prefer_huge_pages(r_.data(), r_.size() * sizeof(float));
}

std::unique_ptr<RoundedFactor> RoundedFactor::of(const Vector& sizes, UpperRow upper_row,
                                                 std::optional<double> condition) {
  // A task has rows enough that threads seldom fault in the same huge page.
  constexpr Index kTaskRows = 128, kTileMargin = 32;
  std::unique_ptr<RoundedFactor> made(new RoundedFactor(sizes));
  const Vector& scales = made->inverse_scales_;
  const Index p = sizes.size();
  parallel_blocks(p, kTaskRows, threads_for(8.0 * p * p), [&](Index first, Index count) {
    Vector row(p);
    for (Index i = first; i < first + count; ++i) {
      upper_row(i, row.tail(p - i));
      // Tiles on the diagonal compute just left of it too, where a stray denormal would be slow.
      made->r_.row(i).head(i).tail(std::min(i, kTileMargin)).setZero();
      made->r_.row(i).segment(i, p - i) =
          (scales[i] * row.cwiseProduct(scales)).tail(p - i).cast<float>();
    }
  });
  if (!cholesky(made->r_.leftCols(p))) return {};
  made->condition_ = condition ? *condition : inverse_norm(made->triangle());
  return made;
}

std::unique_ptr<RoundedFactor> RoundedFactor::of(const Moments& moments, const Penalty& penalty,
                                                 double shift) {
  const Index p = moments.n_features;
  const double limit = rank_limit(moments, penalty, shift);
  if (limit < 1) return {};
  Vector sizes(p);
  for (Index j = 0; j < p; ++j) sizes[j] = moments.summed_squares[j] + shift * penalty.diagonal(j);
  auto made = of(sizes, [&](Index i, Eigen::Ref<Vector> row) {
    row = moments.gram().row(i).tail(p - i);
    for (Index j = i; j < (penalty.is_diagonal() ? i + 1 : p); ++j)
      row[j - i] += shift * penalty(i, j);
  });
  return made && made->condition_ <= limit ? std::move(made) : nullptr;
}

void RoundedFactor::solve(const Vector&, MatrixRef columns) const {
  columns = inverse_scales_.asDiagonal() * columns;
  solve_factored(triangle(), columns);
  columns = inverse_scales_.asDiagonal() * columns;
}

Inverse RoundedFactor::inverse(const Penalty&, const Vector&) const {
  throw std::logic_error("a rounded factor gives no inverse");
}

}  // namespace ridgekit

#include "factor/rounded_factor.hpp"

#include "factor/cholesky_factor.hpp"
#include "linalg/cholesky.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {

RoundedFactor::RoundedFactor(Index size)
    : Factor(kCholesky), r_(size, float_row_stride(size)), inverse_scales_(size) {
  prefer_huge_pages(r_.data(), r_.size() * sizeof(float));
}

std::unique_ptr<RoundedFactor> RoundedFactor::of(const Moments& moments, const Penalty& penalty,
                                                 double shift) {
  const Index p = moments.n_features;
  const double limit = rank_limit(moments, penalty, shift);
  if (limit < 1) return {};
  std::unique_ptr<RoundedFactor> made(new RoundedFactor(p));
  Vector& scales = made->inverse_scales_;
  for (Index j = 0; j < p; ++j)
    scales[j] = 1 / std::sqrt(moments.summed_squares[j] + shift * penalty.diagonal(j));
  parallel_ranges(p, 8, threads_for(8.0 * p * p), [&](Index, Index begin, Index end) {
    Vector row(p);
    for (Index i = begin; i < end; ++i) {
      row.tail(p - i) = moments.gram().row(i).tail(p - i);
      for (Index j = i; j < (penalty.is_diagonal() ? i + 1 : p); ++j)
        row[j] += shift * penalty(i, j);
      made->r_.row(i).head(i).setZero();
      made->r_.row(i).segment(i, p - i) =
          (scales[i] * row.cwiseProduct(scales)).tail(p - i).cast<float>();
    }
  });
  if (!cholesky(made->r_.leftCols(p))) return {};
  made->condition_ = inverse_norm(made->triangle());
  if (!(made->condition_ <= limit)) return {};
  return made;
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

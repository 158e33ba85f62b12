#include "factor/cholesky_factor.hpp"

#include "factor/rounded.hpp"
#include "linalg/cholesky.hpp"
#include "linalg/triangular.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"

namespace ridgekit {
namespace {

// With more, an estimate of the condition costs little beside the factor, and is much closer.
constexpr Index kMostBoundedFeatures = 64;

// A bound that needs no factor: the scaled matrix has a trace of at most p, and no eigenvalue below
// the least share that a diagonal prior has of its column.
double condition_by_prior(const Moments& moments, const Penalty& penalty, double shift) {
  if (moments.n_features > kMostBoundedFeatures || moments.is_rounded || !penalty.is_diagonal())
    return kInfinity;
  double most = 0;
  for (Index j = 0; j < moments.n_features; ++j)
    most = std::max(most, moments.summed_squares[j] / (shift * penalty.diagonal(j)));
  return moments.n_features * (most + 1);
}

}  // namespace

double rank_limit(const Moments& moments, const Penalty& penalty, double shift) {
  double least_share = 1;
  for (Index j = 0; j < moments.n_features; ++j) {
    const double prior = shift * penalty.diagonal(j), squares = moments.summed_squares[j] + prior;
    if (!(prior < 1e305)) throw out_of_range("alpha times the prior precision", "too large");
    if (squares < kLeastSquare) return 0;
    if (moments.raw_squares[j] > moments.summed_squares[j])
      least_share = std::min(least_share, squares / (moments.raw_squares[j] + prior));
  }
  const double margin = 8 * rank_threshold(moments.n_samples, moments.n_features);
  const double limit = least_share / (margin * margin);
  return moments.is_rounded ? std::min(limit, rounded_limit(moments, penalty, shift)) : limit;
}

std::unique_ptr<CholeskyFactor> CholeskyFactor::of(const Moments& moments, const Penalty& penalty,
                                                   double shift, double limit) {
  const Index p = moments.n_features;
  limit = std::min(limit, rank_limit(moments, penalty, shift));
  if (limit < 1) return {};
  Matrix r = uninitialised(p, p);
  ArrayView(moments.gram()).copy_to(r.data(), p);
  penalty.add_to(shift, r);
  const double harmless = std::min(limit, kDirectLimit);
  if (const double bound = condition_by_prior(moments, penalty, shift); bound <= harmless)
    return cholesky(MatrixRef(r)) ? std::make_unique<CholeskyFactor>(std::move(r), bound) : nullptr;
  Vector scales(p);
  for (Index j = 0; j < p; ++j) scales[j] = moments.summed_squares[j] + shift * penalty.diagonal(j);
  scales = scales.cwiseSqrt();
  return of(std::move(r), scales, limit);
}

std::unique_ptr<CholeskyFactor> CholeskyFactor::of(Matrix upper, const Vector& norms,
                                                   double limit) {
  const double condition = cholesky_with_condition(upper, norms, std::min(limit, kDirectLimit));
  if (!(condition <= limit)) return {};
  return std::make_unique<CholeskyFactor>(std::move(upper), condition);
}

std::unique_ptr<CholeskyFactor> CholeskyFactor::trial(Matrix upper, Vector leading_norms) {
  auto factor = std::make_unique<CholeskyFactor>(std::move(upper), kInfinity);
  const Index p = leading_norms.size();
  factor->scaled_norm_ = scaled_norm(factor->r.topLeftCorner(p, p), leading_norms);
  factor->leading_norms_ = std::move(leading_norms);
  return cholesky(factor->r) ? std::move(factor) : nullptr;
}

std::unique_ptr<CholeskyFactor> CholeskyFactor::judged() const {
  const Index p = leading_norms_.size();
  const auto leading = r.topLeftCorner(p, p);
  const double of_inverse =
      p > 0 ? scaled_inverse_norm(leading, leading_norms_, kDirectLimit / scaled_norm_) : 1;
  return std::make_unique<CholeskyFactor>(leading, scaled_norm_ * of_inverse);
}

void CholeskyFactor::solve(const Vector&, MatrixRef columns) const { solve_factored(r, columns); }

Matrix CholeskyFactor::quadratic_forms(const Vector& shifts, Matrix columns) const {
  solve_upper_transposed(r, columns);
  return column_sums(columns.cwiseAbs2()).transpose().replicate(1, shifts.size());
}

}  // namespace ridgekit

#include "evidence/final_fit.hpp"

#include "factor/cholesky_factor.hpp"
#include "linalg/cholesky.hpp"
#include "linalg/qr.hpp"
#include "linalg/triangular.hpp"
#include "system/solve.hpp"

namespace ridgekit {
namespace {

// This share of its diagonal is within a Gram matrix's rounding, and gives a singular one a root.
constexpr double kRootJitter = 8 * kEpsilon;

std::optional<Triangle> triangle_from_gram(const Moments& moments) {
  const Index p = moments.n_features, k = moments.n_targets;
  Matrix r = moments.products.topRows(p);
  r.diagonal() += (kRootJitter * moments.summed_squares.head(p)).cwiseMax(kLeastSquare);
  if (!cholesky(r.leftCols(p))) return {};
  zero_below_diagonal(r);
  solve_upper_transposed(r.leftCols(p), r.rightCols(k));
  return Triangle{std::move(r), Vector::Zero(k)};
}

}  // namespace

// A full penalty with a very large alpha rounds the data away when it is added to their Gram
// matrix. The fault is the sum's, so QR can start from that matrix's root and need not read the
// rows again.
Posterior posterior_on(Summary summary, const Model& model, double log_weights) {
  const Moments& moments = summary.moments();
  const Vector& shifts = model.rotation.shifts;
  const Penalty penalty(model.feature_prior);
  const Index p = moments.n_features;
  std::optional<Triangle> triangle;
  if (!penalty.is_diagonal() &&
      !CholeskyFactor::of(moments, penalty, shifts.maxCoeff(), kVarianceLimit))
    triangle = triangle_from_gram(moments);
  double amplification = kInfinity;  // of the Gram matrix's rounding
  if (triangle) {
    Matrix r = triangle->r.leftCols(p);
    absorb_rows(Matrix(std::sqrt(shifts.minCoeff()) * penalty.root()), r);
    amplification =
        scaled_inverse_norm(r, moments.summed_squares.head(p).cwiseSqrt(), kDirectLimit);
  }
  if (!(amplification <= kVarianceLimit)) return posterior(std::move(summary), model, log_weights);
  PrimalSystem system(Summary(moments, std::move(*triangle)), penalty, shifts, Need::variances);
  // On the rows' own summary, the fit is refined.
  Solution solution =
      amplification <= kDirectLimit
          ? solve(system, model)
          : require_finite(system.fit_on(summary, problems_for(model, {}, Vector::Ones(1))));
  return primal_posterior(std::move(solution), system.inverses(shifts), summary, model, log_weights,
                          NoiseCorrelation::unwanted);
}

}  // namespace ridgekit

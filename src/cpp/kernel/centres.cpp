#include "kernel/centres.hpp"

#include "linalg/product.hpp"
#include "linalg/qr.hpp"
#include "linalg/triangular.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "system/solve.hpp"

namespace ridgekit {
namespace {

// QR of the rows takes a few milliseconds up to this many multiplications.
constexpr double kCheapQrWork = 5e7;

// Down to this share of its terms, a sum of squares from moments keeps seven digits.
constexpr double kLeastNoiseShare = 1e-9;

// At the minimum they are y'y - w'X'y less the prior's term. Only a near-exact fit reads the rows.
Vector squares_at_minimum(const DataRows& rows, const Moments& moments, const Model& model,
                          const Solution& fit) {
  const Index m = moments.n_features, k = moments.n_targets;
  const Vector squares = moments.centred_squares().segment(m, k) - model.prior_terms(fit.coef) -
                         column_sums(Matrix(fit.coef.cwiseProduct(moments.cross())));
  Vector terms = moments.summed_squares.segment(m, k);
  add_product(1, moments.summed_squares.head(m), Matrix(fit.coef.cwiseAbs2()), terms);
  if ((squares.array() >= kLeastNoiseShare * terms.array()).all()) return squares;
  Matrix residuals = rows.data().y.to_matrix().rowwise() - fit.intercept;
  add_product(-1, rows.data().x, fit.coef, residuals);
  residuals = residuals.cwiseAbs2();
  return product(rows.all_weights(), residuals);
}

// Only the covariance and the noise, from the Gram matrix that served the fit.
Posterior errors_from_gram(const DataRows& rows, PrimalSystem& system, const Model& model,
                           const Solution& fit) {
  require_estimable_noise(model, false);
  const Moments& moments = system.summary().moments();
  Posterior errors(moments.n_features, moments.n_targets);
  for (const Inverse& inverse : system.inverses(model.rotation.shifts))
    errors.add_inverse(inverse, moments);
  if (!model.has_noise()) errors.rss = squares_at_minimum(rows, moments, model, fit);
  errors.set_noise(model);
  return errors;
}

// They read the rows only for the triangle.
Posterior errors_from_qr(PrimalSystem& system, const Model& model, const Solution& fit) {
  require_estimable_noise(model, false);
  const Vector& shifts = model.rotation.shifts;
  Summary summary(system.summary().moments(), system.summary().triangle());
  system.ladder().set_rules(plan(Job::of(summary, shifts, Need::variances)).rules);
  return primal_posterior(fit, system.inverses(shifts), summary, model, 0,
                          NoiseCorrelation::unwanted);
}

}  // namespace

CentresFit fit_centres(const Data& data, const Model& model, bool penalises_function,
                       bool may_reread) {
  const DataRows rows(data);
  const Extent extent = model.noise.is_diagonal() ? Extent::features : Extent::all_columns;
  Summary summary(rows, summarise(rows, model.fit_intercept, extent));
  Ladder::Rules rules = plan(Job::of(summary, model.rotation.shifts, Need::coefficients)).rules;
  rules.keeps_factors = true;
  PrimalSystem system(std::move(summary), Penalty(model.feature_prior), rules);
  CentresFit fit{solve(system, model)};
  const bool uses_qr = may_reread || (fit.solution.methods & (kQr | kPivotedQr)) ||
                       double(data.x.rows) * data.x.cols * data.x.cols <= kCheapQrWork;
  try {
    if (penalises_function) require_proper_prior(model);
    Posterior errors = uses_qr ? errors_from_qr(system, model, fit.solution)
                               : errors_from_gram(rows, system, model, fit.solution);
    errors.require_variances();
    if (penalises_function)
      fit.prior_variances =
          errors.covariance.deviations(model.rotation.shifts.cwiseInverse()).cwiseAbs2();
    fit.errors = std::move(errors);
  } catch (const BadInput& error) {
    fit.why_no_errors = error.what();
  } catch (const OutOfMemory& error) {
    fit.why_no_errors = error.what();
  }
  return fit;
}

Matrix factor_of_centres(const ArrayView& among_centres) {
  return triangle_of(
      Semidefinite(among_centres, among_centres.rows, "the kernel of the centres").root());
}

Vector unspanned_values(ConstMatrixRef factor, const ArrayView& cross, const Vector& self_values) {
  Vector left = self_values;
  for (Index first = 0; first < cross.rows; first += kNewRows) {
    check_interrupt();
    Matrix columns = transpose_of(cross.middle_rows(first, std::min(kNewRows, cross.rows - first)));
    solve_upper_transposed(factor, columns);
    left.segment(first, columns.cols()) -= column_sums(columns.cwiseAbs2());
  }
  return left.cwiseMax(0);
}

}  // namespace ridgekit

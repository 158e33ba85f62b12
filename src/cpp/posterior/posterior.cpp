#include "posterior/posterior.hpp"

#include <numbers>
#include "gram/subset.hpp"
#include "linalg/product.hpp"
#include "linalg/triangular.hpp"
#include "posterior/coupled.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "solve/dual.hpp"
#include "solve/inverse.hpp"
#include "solve/residuals.hpp"
#include "solve/row_space.hpp"
#include "solve/solve.hpp"

namespace ridgekit {

CovariancePart part_from(const Inverse& inverse, const Moments& moments) {
  const Index p = moments.n_features;
  const bool has_level = moments.is_centred && moments.n_samples > 0;
  const auto about_origin = [&](const Matrix& rows, bool adds_level) {
    Matrix augmented = zeros(rows.rows() + adds_level, p + 1);
    augmented.topLeftCorner(rows.rows(), p) = rows;
    add_product(-1, rows, moments.offset.head(p).transpose(),
                augmented.topRightCorner(rows.rows(), 1));
    if (adds_level) augmented(rows.rows(), p) = 1;
    return augmented;
  };
  CovariancePart part{inverse.columns,
                      moments.origin.head(p),
                      about_origin(inverse.root, has_level),
                      {},
                      about_origin(inverse.null, moments.is_centred && !has_level)};
  part.variances.setConstant(part.root.rows(), inverse.variances.cols(), 1 / moments.total_weight);
  part.variances.topRows(inverse.root.rows()) = inverse.variances;
  return part;
}

namespace {

// With as many rows as coefficients and a faint prior, the residuals are too small to get by
// subtraction. They follow from the gradient: R'r = shift Lambda (w - w0).
void correct_near_interpolation(Design& design, const Model& model, Posterior& result) {
  if (result.residual_dof.minCoeff() > 1e-3) return;
  Matrix pulls = result.solution.coef;
  if (model.prior_mean.size()) pulls -= model.prior_mean;
  pulls = Penalty(model.feature_prior).times(pulls) * model.rotation.shifts.asDiagonal();
  solve_upper_transposed(design.triangle().r.topLeftCorner(pulls.rows(), pulls.rows()), pulls);
  result.rss =
      (result.residual_dof.array() <= 1e-3).select(column_sums(pulls.cwiseAbs2()), result.rss);
}

// Sets the noise and the residuals on its scale, and returns ln |G|.
double weigh_residuals(Design& design, const Model& model, Posterior& result) {
  const Index k = result.rss.size();
  Columns whitened{Vector::Zero(k)};
  if (!model.noise.is_diagonal())
    whitened.rotation = transpose_of(NoiseRoot(model.noise, model.noise_is_covariance).root);
  result.rss = residual_squares(design, whitened, whitened.from_targets(result.solution.coef));
  const Moments& moments = design.moments();
  const Index p = moments.n_features;
  if (moments.n_samples - model.fit_intercept == p && model.rotation.back.size() == 0 &&
      model.noise.is_diagonal() && !result.solution.any_rank_deficient())
    correct_near_interpolation(design, model, result);
  result.set_noise(model);
  if (result.noise_is_given) {
    if (model.noise.is_diagonal()) result.rss.array() /= result.noise_variance.array();
    return (model.noise_is_covariance ? -1 : 1) * model.noise.log_determinant();
  }
  const double rounding = rank_threshold(1, p);
  if ((result.noise_variance.array() <=
       rounding * rounding * moments.raw_squares.segment(p, k).array() / moments.n_samples)
          .any())
    result.why_no_evidence =
        "a target is fitted exactly, so its noise variance is zero; give noise_precision";
  return -result.noise_variance.array().log().sum();
}

Posterior posterior_together(const Data& data, const Model& model) {
  const DataRows rows(data);
  Design design(rows,
                summarise(rows, model.fit_intercept,
                          model.noise.is_diagonal() ? Extent::features : Extent::all_columns));
  return posterior(design, model, rows.log_weights());
}

Posterior posterior_by_groups(const Data& data, const Model& model,
                              const std::vector<Indices>& groups) {
  if (groups.size() == 1) return posterior_together(data, model);
  Posterior whole(data.n_features(), data.n_targets());
  for (const Indices& group : groups) {
    Posterior part = posterior_together(Subset::of_targets(data, group).data, model.pick(group));
    whole.solution.put(part.solution, group);
    for (const auto field : {&Posterior::rss, &Posterior::effective_dof, &Posterior::residual_dof,
                             &Posterior::noise_variance})
      put_columns(part.*field, group, whole.*field);
    put_columns(part.covariance.scales, group, whole.covariance.scales);
    for (CovariancePart& factor : part.covariance.parts) {
      for (Index& column : factor.columns) column = group[column];
      whole.covariance.parts.push_back(std::move(factor));
    }
    whole.noise_is_given = part.noise_is_given;
    whole.log_evidence += part.log_evidence;
    if (!part.why_no_evidence.empty()) whole.why_no_evidence = part.why_no_evidence;
  }
  return whole;
}

Posterior posterior_of_wide(const Data& data, const Model& model,
                            const std::vector<Indices>& groups) {
  const Index p = data.n_features();
  Solution solution = solve(data, model);
  RowSpace space(data, model, RowSpace::Basis::wanted);
  Posterior result = posterior_by_groups(space.data, space.model, groups);
  result.solution = std::move(solution);
  Vector origin = space.origin;
  for (CovariancePart& part : result.covariance.parts) {
    const Index rank = space.basis.rows(), width = part.origin.size();
    for (Index j = 0, f = rank; j < p; ++j)
      if (space.scales[j] == 0) origin[j] = part.origin[f++];
    for (Matrix* rows : {&part.root, &part.null}) {
      Matrix lifted = uninitialised(rows->rows(), p + 1);
      lifted.leftCols(p) = space.lift(rows->leftCols(width));
      lifted.col(p) = rows->col(width);
      add_product(-1, rows->leftCols(rank), part.origin.head(rank).transpose(),
                  lifted.rightCols(1));
      *rows = std::move(lifted);
    }
    part.origin = origin;
  }
  result.covariance.n_features = p;
  result.covariance.unseen = {space.origin, space.scales, std::move(space.basis),
                              model.rotation.shifts.cwiseInverse()};
  return result;
}

}  // namespace

Posterior::Posterior(Index p, Index k)
    : solution(p, k),
      covariance{p, {}, {}, Vector::Ones(k)},
      rss(Vector::Zero(k)),
      effective_dof(rss),
      residual_dof(rss),
      noise_variance(Vector::Constant(k, kNaN)) {}

void Posterior::set_noise(const Model& model) {
  noise_is_given = model.has_noise();
  if (noise_is_given)
    noise_variance = model.noise_variances();
  else
    noise_variance = (residual_dof.array() > 0).select(rss.cwiseQuotient(residual_dof), kNaN);
  covariance.scales = noise_variance.cwiseSqrt();
  covariance.mixing = model.rotation.back;
  if (covariance.mixing.size() == 0 && !model.noise.is_diagonal())
    covariance.mixing = transpose_of(NoiseRoot(model.noise, model.noise_is_covariance).inverse);
}

void Posterior::require_variances() const {
  for (Index t = 0; t < rss.size() && !noise_is_given; ++t)
    if (std::isnan(noise_variance[t]))
      throw BadInput(
          "there are no residual degrees of freedom to estimate the noise" +
          (rss.size() > 1 ? " of target " + std::to_string(t) : "") +
          " from; give noise_precision or noise_covariance, a larger alpha or more rows");
}

void require_estimable_noise(const Model& model, bool has_row_noise) {
  if (!has_row_noise && !model.has_noise() && !model.target_prior.is_diagonal())
    throw BadInput(
        "prior_target_precision is not diagonal, so the noise cannot be estimated target by "
        "target; give noise_precision or noise_covariance");
}

Posterior posterior(Design& design, const Model& model, double log_weights) {
  require_estimable_noise(model, false);
  const Moments& moments = design.moments();
  const Index p = moments.n_features, k = moments.n_targets;
  const bool has_level = model.fit_intercept && moments.n_samples > 0;
  const double n_free = moments.n_samples - has_level;
  Posterior result(p, k);

  result.solution = solve(design, model, Vector::Ones(1));

  const Vector& shifts = model.rotation.shifts;
  double twice_log = k * (log_weights - n_free * std::log(2 * std::numbers::pi) -
                          (has_level ? std::log(moments.total_weight) : 0));
  twice_log += k * model.feature_prior.log_determinant() + p * shifts.array().log().sum();
  for (const Inverse& inverse :
       inverses(design, Penalty(model.feature_prior), shifts, kVarianceLimit)) {
    const double rank = inverse.root.rows();
    put_columns((rank + has_level - inverse.prior_share.array()).max(0.0).matrix(), inverse.columns,
                result.effective_dof);
    const Vector left = n_free - rank + inverse.prior_share.array();
    // Where the rows leave exactly the prior's share, nothing has cancelled.
    put_columns(
        (left.array() > (n_free == rank && rank == p ? 0 : kLeastResidualDof)).select(left, 0),
        inverse.columns, result.residual_dof);
    twice_log -= inverse.log_determinant.sum();
    result.covariance.parts.push_back(part_from(inverse, moments));
  }
  twice_log += n_free * weigh_residuals(design, model, result);
  Vector misfit = result.rss + model.prior_terms(result.solution.coef);
  if (!result.noise_is_given) misfit.array() /= result.noise_variance.array();
  result.log_evidence = (twice_log - misfit.sum()) / 2;
  if (model.fit_intercept && !has_level) result.why_no_evidence = kUnobservedIntercept;
  if (!model.has_proper_prior()) result.why_no_evidence = kImproperPrior;
  return result;
}

Posterior posterior(const Data& data, const Model& model) {
  require_estimable_noise(model, !data.noise.empty());
  const std::vector<Indices> groups = separable_groups(data, model);
  if (groups.empty()) return coupled_posterior(data, model);
  if (prefers_dual(DataRows(data), model.feature_prior) &&
      !prior_mean_swamps(data, model.prior_mean))
    return posterior_of_wide(data, model, groups);
  Posterior result = posterior_by_groups(data, model, groups);
  if (result.solution.methods == 0) throw NoData();
  return result;
}

}  // namespace ridgekit

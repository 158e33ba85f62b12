#include "posterior/posterior.hpp"

#include <numbers>
#include "gram/other_targets.hpp"
#include "gram/subset.hpp"
#include "linalg/product.hpp"
#include "linalg/triangular.hpp"
#include "posterior/coupled.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "solve/dual.hpp"
#include "solve/observed.hpp"
#include "solve/residuals.hpp"
#include "solve/row_space.hpp"
#include "solve/solve.hpp"

namespace ridgekit {

Vector null_terms(const Inverse& inverse, const Moments& moments) {
  const Vector norms = moments.summed_squares.head(moments.n_features).cwiseSqrt();
  return Vector::NullaryExpr(inverse.null.rows(),
                             [&](Index i) { return inverse.null.row(i).cwiseAbs().dot(norms); });
}

CovariancePart part_from(const Inverse& inverse, const Moments& moments) {
  const Index p = moments.n_features;
  const bool has_level = moments.is_centred;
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
                      about_origin(inverse.null, false)};
  part.variances.setConstant(part.root.rows(), inverse.variances.cols(), 1 / moments.total_weight);
  part.variances.topRows(inverse.root.rows()) = inverse.variances;
  part.clear_rounded_intercepts(null_terms(inverse, moments) / std::sqrt(moments.total_weight));
  return part;
}

namespace {

// The products of Y with itself cost as much as a fit on this many features.
constexpr Index kMostCorrelatedTargets = 1000;

// Below this many residual degrees of freedom, the residuals are too small to get by subtraction.
constexpr double kNearInterpolation = 1e-3;

bool estimates_correlation(const Model& model, NoiseCorrelation correlation) {
  const Index k = model.noise.size();
  return correlation == NoiseCorrelation::wanted && !model.has_noise() && k > 1 &&
         k <= kMostCorrelatedTargets;
}

// With as many rows as coefficients and a faint prior, the residuals follow from the gradient:
// R'r = shift Lambda (w - w0). They are given as rows of the design's triangle; empty elsewhere.
Matrix residuals_near_interpolation(Design& design, const Model& model, const Posterior& result) {
  const Index p = design.moments().n_features, k = result.rss.size();
  if (design.moments().n_samples - model.fit_intercept != p || model.rotation.back.size() ||
      !model.noise.is_diagonal() || result.solution.any_rank_deficient() ||
      result.residual_dof.minCoeff() > kNearInterpolation)
    return {};
  Matrix pulls = result.solution.coef;
  if (model.prior_mean.size()) pulls -= model.prior_mean;
  pulls = Penalty(model.feature_prior).times(pulls) * model.rotation.shifts.asDiagonal();
  solve_upper_transposed(design.triangle().r.topLeftCorner(p, p), pulls);
  Matrix rows = residual_rows(design, {Vector::Zero(k)}, result.solution.coef).topRows(p);
  for (Index t = 0; t < k; ++t)
    if (result.residual_dof[t] <= kNearInterpolation) rows.col(t) = pulls.col(t);
  return rows;
}

// Ties the columns together by the correlation of their residuals.
void estimate_correlation(Design& design, const Model& model, Posterior& result) {
  const Matrix faint = residuals_near_interpolation(design, model, result);
  const Matrix products = faint.size() ? product(faint.transpose(), faint)
                                       : residual_products(design, result.solution.coef);
  Covariance& covariance = result.covariance;
  const Vector squares = products.diagonal(),
               factors = (squares.array() > 0)
                             .select(covariance.scales.cwiseQuotient(squares.cwiseSqrt()), 0);
  covariance.link = Covariance::Link::estimated_noise;
  covariance.noise_covariance = factors.asDiagonal() * products * factors.asDiagonal();
  covariance.noise_covariance.diagonal() = result.noise_variance;
  mirror_upper(covariance.noise_covariance);
  result.noise_covariance = covariance.noise_covariance;
  const Vector& shifts = model.rotation.shifts;
  if (shifts.minCoeff() == shifts.maxCoeff() || !covariance.is_proper()) return;
  const Index p = covariance.n_features;
  const Matrix of_data = GramRoot(design, kVarianceLimit).r, of_prior = model.feature_prior.root();
  covariance.shifts = shifts;
  for (CovariancePart& part : covariance.parts) {
    part.of_data = product(part.root.topLeftCorner(p, p), of_data.transpose());
    part.of_prior = product(part.root.topLeftCorner(p, p), of_prior.transpose());
  }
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
  if (const Matrix faint = residuals_near_interpolation(design, model, result); faint.size())
    result.rss = column_sums(faint.cwiseAbs2());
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

// `solution` is that of `design`, which has the system's X.
Posterior posterior_around(Solution solution, PrimalSystem& system, Design& design,
                           const Model& model, double log_weights, NoiseCorrelation correlation) {
  const Moments& moments = design.moments();
  const Index p = moments.n_features, k = moments.n_targets;
  const bool has_level = model.fit_intercept;
  const double n_free = moments.n_samples - has_level;
  Posterior result(p, k);
  result.solution = std::move(solution);

  const Vector& shifts = model.rotation.shifts;
  double twice_log = k * (log_weights - n_free * std::log(2 * std::numbers::pi) -
                          (has_level ? std::log(moments.total_weight) : 0));
  twice_log += k * model.feature_prior.log_determinant() + p * shifts.array().log().sum();
  for (const Inverse& inverse : system.inverses(shifts)) {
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
  if (estimates_correlation(model, correlation)) estimate_correlation(design, model, result);
  if (!model.has_proper_prior()) result.why_no_evidence = kImproperPrior;
  return result;
}

Extent extent_for(const Model& model, NoiseCorrelation correlation) {
  const bool pairs_targets =
      !model.noise.is_diagonal() || estimates_correlation(model, correlation);
  return pairs_targets ? Extent::all_columns : Extent::features;
}

Posterior posterior_together(const Data& data, const Model& model, NoiseCorrelation correlation) {
  const DataRows rows(data);
  Design design(rows, summarise(rows, model.fit_intercept, extent_for(model, correlation)));
  return posterior(std::move(design), model, rows.log_weights(), correlation);
}

Posterior posterior_by_groups(const Data& data, const Model& model,
                              const std::vector<Indices>& groups, NoiseCorrelation correlation) {
  if (groups.size() == 1) return posterior_together(data, model, correlation);
  Posterior whole(data.n_features(), data.n_targets());
  whole.solution.n_samples.resize(data.n_targets());
  for (const Indices& group : groups) {
    Posterior part = posterior_together(Subset::of_targets(data, group).data, model.pick(group),
                                        NoiseCorrelation::unwanted);
    for (const Index t : group) whole.solution.n_samples[t] = part.solution.n_samples[0];
    whole.solution.put(part.solution, group);
    for (const auto field : {&Posterior::rss, &Posterior::effective_dof, &Posterior::residual_dof})
      put_columns(part.*field, group, whole.*field);
    for (CovariancePart& factor : part.covariance.parts) {
      for (Index& column : factor.columns) column = group[column];
      whole.covariance.parts.push_back(std::move(factor));
    }
    whole.log_evidence += part.log_evidence;
    if (!part.why_no_evidence.empty()) whole.why_no_evidence = part.why_no_evidence;
  }
  whole.set_noise(model);
  return whole;
}

Posterior posterior_of_wide(const Data& data, const Model& model,
                            const std::vector<Indices>& groups, NoiseCorrelation correlation) {
  const Index p = data.n_features();
  Solution solution = solve(data, model);
  RowSpace space(data, model, RowSpace::Basis::wanted);
  Posterior result = posterior_by_groups(space.data, space.model, groups, correlation);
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

// Every target has data, or H ties it to one that has.
Posterior posterior_of_observed(const Data& data, const Model& model,
                                NoiseCorrelation correlation) {
  const std::vector<Indices> groups = separable_groups(data, model);
  if (groups.empty()) return coupled_posterior(data, model);
  if (plan_for(DataRows(data), model, Need::variances).form == Form::dual &&
      !prior_mean_swamps(data, model.prior_mean))
    return posterior_of_wide(data, model, groups, correlation);
  return posterior_by_groups(data, model, groups, correlation);
}

// From the posterior of the kept targets to that of all.
void spread(const ObservedTargets& observed, Posterior& result) {
  result.solution = observed.spread(result.solution);
  for (const auto field : {&Posterior::rss, &Posterior::effective_dof, &Posterior::residual_dof,
                           &Posterior::noise_variance})
    result.*field = observed.spread(result.*field);
  Matrix& noise = result.noise_covariance;
  if (noise.rows() > 1) noise = transpose_of(observed.spread(noise));
  if (noise.size()) noise = observed.spread(noise);
  Covariance& covariance = result.covariance;
  covariance.places = observed.kept;
  covariance.n_targets = result.rss.size();
  for (CovariancePart& part : covariance.parts)
    if (observed.lacks_intercept(part.columns[0]))
      part.root.col(covariance.n_features).setConstant(kNaN);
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
  if (noise_is_given || rss.size() == 1)
    noise_covariance =
        model.noise.is_diagonal() ? Matrix(noise_variance) : model.noise_covariance();
  else
    covariance.link = Covariance::Link::unknown;
  covariance.scales = noise_variance.cwiseSqrt();
  covariance.mixing = model.rotation.back;
  if (covariance.mixing.size() == 0 && !model.noise.is_diagonal())
    covariance.mixing = transpose_of(NoiseRoot(model.noise, model.noise_is_covariance).inverse);
}

void Posterior::require_variances() const {
  for (Index t = 0; t < rss.size() && !noise_is_given; ++t)
    if (residual_dof[t] == 0)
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

Posterior posterior(Design design, const Model& model, double log_weights,
                    NoiseCorrelation correlation) {
  require_estimable_noise(model, false);
  PrimalSystem system(std::move(design), Penalty(model.feature_prior), model.rotation.shifts,
                      Need::variances);
  return posterior_around(solve(system, model), system, system.design(), model, log_weights,
                          correlation);
}

Posterior posterior(PrimalSystem& system, const DataRows& rows, const Model& model) {
  constexpr auto kWanted = NoiseCorrelation::wanted;
  Design design = summarise_targets(system.design().moments(), rows, extent_for(model, kWanted));
  Solution solution =
      require_finite(system.fit_on(design, columns_for(model, {}, Vector::Ones(1))));
  return posterior_around(std::move(solution), system, design, model, rows.log_weights(), kWanted);
}

Posterior posterior(const Data& data, const Model& model, NoiseCorrelation correlation,
                    Index min_rows) {
  require_estimable_noise(model, !data.noise.empty());
  const auto observed = ObservedTargets::of(data, model, min_rows);
  if (!observed) return posterior_of_observed(data, model, correlation);
  Posterior result = posterior_of_observed(observed->data, observed->model, correlation);
  spread(*observed, result);
  return result;
}

}  // namespace ridgekit

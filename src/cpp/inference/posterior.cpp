#include "inference/posterior.hpp"

#include <numbers>
#include "data/subset.hpp"
#include "inference/coupled.hpp"
#include "inference/wide.hpp"
#include "linalg/product.hpp"
#include "linalg/triangular.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "system/correlated.hpp"
#include "system/eliminated.hpp"
#include "system/residuals.hpp"
#include "system/solve.hpp"

namespace ridgekit {

Vector null_terms(const Inverse& inverse, const Moments& moments) {
  const Vector norms = moments.summed_squares.head(moments.n_features).cwiseSqrt();
  return Vector::NullaryExpr(inverse.null.rows(),
                             [&](Index i) { return inverse.null.row(i).cwiseAbs().dot(norms); });
}

CovariancePart part_from(const Inverse& inverse, const Moments& moments) {
  const Index p = moments.n_features;
  const bool has_intercept = moments.is_centred;
  const auto about_origin = [&](const Matrix& rows, bool adds_intercept) {
    Matrix augmented = zeros(rows.rows() + adds_intercept, p + 1);
    augmented.topLeftCorner(rows.rows(), p) = rows;
    add_product(-1, rows, moments.offset.head(p).transpose(),
                augmented.topRightCorner(rows.rows(), 1));
    if (adds_intercept) augmented(rows.rows(), p) = 1;
    return augmented;
  };
  CovariancePart part{inverse.columns,
                      moments.origin.head(p),
                      about_origin(inverse.root, has_intercept),
                      {},
                      about_origin(inverse.null, false)};
  part.variances.setConstant(part.root.rows(), inverse.variances.cols(), 1 / moments.total_weight);
  part.variances.topRows(inverse.root.rows()) = inverse.variances;
  part.diagonal = inverse.diagonal;
  if (part.diagonal.size()) part.offset = moments.offset.head(p);
  part.clear_rounded_intercepts(null_terms(inverse, moments) / std::sqrt(moments.total_weight));
  return part;
}

namespace {

// The products of Y with itself cost as much as a fit on this many features.
constexpr Index kMostCorrelatedTargets = 1000;

// Below this many residual degrees of freedom, the residuals are too small to get by subtraction.
constexpr double kNearInterpolation = 1e-3;

// A difference that leaves fewer residual degrees of freedom than this is too rough to estimate
// the noise from.
constexpr double kLeastResidualDof = 1e-6;

// With as many rows as coefficients and a faint prior, the residuals follow from the gradient:
// R'r = shift Lambda (w - w0). They are given as rows of the summary's triangle; empty elsewhere.
Matrix residuals_near_interpolation(Summary& summary, const Model& model, const Posterior& result) {
  const Index p = summary.moments().n_features, k = result.rss.size();
  if (summary.moments().n_samples - model.fit_intercept != p || model.rotation.back.size() ||
      !model.noise.is_diagonal() || result.solution.any_rank_deficient() ||
      result.residual_dof.minCoeff() > kNearInterpolation)
    return {};
  Matrix minus_gradients = result.solution.coef;
  if (model.prior_mean.size()) minus_gradients -= model.prior_mean;
  minus_gradients =
      Penalty(model.feature_prior).times(minus_gradients) * model.rotation.shifts.asDiagonal();
  solve_upper_transposed(summary.triangle().r.topLeftCorner(p, p), minus_gradients);
  Matrix rows = residual_rows(summary, {Vector::Zero(k)}, result.solution.coef).topRows(p);
  for (Index t = 0; t < k; ++t)
    if (result.residual_dof[t] <= kNearInterpolation) rows.col(t) = minus_gradients.col(t);
  return rows;
}

// Correlated columns that differ in their shifts share the noise of the data and of the prior.
void share_normals(Summary& summary, Ladder* ladder, const Model& model, Covariance& covariance) {
  const Vector& shifts = model.rotation.shifts;
  if (shifts.minCoeff() == shifts.maxCoeff() || !covariance.is_proper()) return;
  const Index p = covariance.n_features;
  const Matrix of_data = GramRoot(summary, kVarianceLimit, ladder).r,
               of_prior = model.feature_prior.root();
  covariance.shifts = shifts;
  for (CovariancePart& part : covariance.parts) {
    part.of_data = product(part.root.topLeftCorner(p, p), of_data.transpose());
    part.of_prior = product(part.root.topLeftCorner(p, p), of_prior.transpose());
  }
}

Vector whitened_squares(Summary& summary, const Model& model, const Matrix& coef) {
  Problems whitened{Vector::Zero(coef.cols())};
  if (!model.noise.is_diagonal())
    whitened.rotation = transpose_of(NoiseRoot(model.noise, model.noise_is_covariance).root);
  return residual_squares(summary, whitened, whitened.from_targets(coef));
}

// Each of these two takes targets that share their rows.
Posterior in_primal(const Data& data, const Model& model, NoiseCorrelation correlation) {
  const DataRows rows(data);
  const Vector& shifts = model.rotation.shifts;
  // share_normals() needs the whole Gram matrix.
  if (const Plan route = plan_for(rows, model, Need::variances);
      route.form == Form::eliminated &&
      (shifts.minCoeff() == shifts.maxCoeff() || !estimates_correlation(model, correlation))) {
    EliminatedSystem system(rows, model.feature_prior, model.fit_intercept, route.rules);
    return posterior(system, model, rows.log_weights(), correlation);
  }
  Summary summary(rows, summarise(rows, model.fit_intercept, extent_for(model, correlation)));
  return posterior(std::move(summary), model, rows.log_weights(), correlation);
}

Posterior in_dual(const Data& data, const Model& model, NoiseCorrelation correlation) {
  const DataRows rows(data);
  DualSystem system(rows, model.feature_prior, model.fit_intercept,
                    plan_for(rows, model, Need::variances).rules);
  return dual_posterior(solve(system, model), system, rows, model, correlation);
}

using OfGroup = std::function<Posterior(const Data&, const Model&, NoiseCorrelation)>;

// If a group has no covariance parts, then neither has the result.
Posterior posterior_by_groups(const Data& data, const Model& model,
                              const std::vector<Indices>& groups, NoiseCorrelation correlation,
                              const OfGroup& of_group) {
  if (groups.size() == 1) return of_group(data, model, correlation);
  Posterior whole(data.n_features(), data.n_targets());
  bool has_all_parts = true;
  whole.solution = solve_by_groups(data, groups, 1, [&](const Indices& group) {
    Posterior part = of_group(Subset::of_targets(data, group).data, model.pick(group),
                              NoiseCorrelation::unwanted);
    has_all_parts &= !part.covariance.parts.empty();
    Solution solution = std::move(part.solution);
    whole.put(std::move(part), group);
    return solution;
  });
  if (!has_all_parts) whole.covariance.parts.clear();
  whole.set_noise(model);
  return whole;
}

// Every target has data, or H ties it to one that has.
Posterior posterior_of_observed(const Data& data, const Model& model,
                                NoiseCorrelation correlation) {
  const std::vector<Indices> groups = separable_groups(data, model);
  if (groups.empty()) return coupled_posterior(data, model);
  if (plan_for(DataRows(data), model, Need::variances).form != Form::dual ||
      prior_mean_swamps(data, model.prior_mean))
    return posterior_by_groups(data, model, groups, correlation, in_primal);
  if (groups.size() == 1) {
    const DataRows rows(data);
    DualSystem system(rows, model.feature_prior, model.fit_intercept,
                      plan_for(rows, model, Need::variances).rules);
    return wide_posterior(solve(system, model), system, rows, model, correlation);
  }
  Posterior result = posterior_by_groups(data, model, groups, correlation, in_dual);
  if (!result.covariance.parts.empty()) return result;
  return posterior_in_row_space(std::move(result.solution), data, model, correlation);
}

Posterior posterior_of_correlated(const Data& data, const RowCovariance& covariance,
                                  const Model& model, NoiseCorrelation correlation) {
  const std::vector<Indices> groups = whitened_groups(data, model);
  const auto by_groups = [&](const OfGroup& of_whitened) {
    return posterior_by_groups(
        data, model, groups, correlation,
        [&](const Data& rows, const Model& own, NoiseCorrelation own_correlation) {
          auto whitened = std::make_shared<WhitenedData>(rows, covariance, own.fit_intercept);
          Posterior found = of_whitened(whitened->data, own, own_correlation);
          found.undo_whitening(*whitened->whitening);
          found.solution.intercept += whitened->y.origin;
          if (!found.covariance.parts.empty() && found.covariance.is_dual())
            found.covariance.owners.push_back(std::move(whitened));
          return found;
        });
  };
  if (groups.size() == 1) return by_groups(posterior_of_observed);
  // The groups have different rows, and so no row space to share.
  if (plan_for(DataRows(data), model, Need::variances).form == Form::dual &&
      !prior_mean_swamps(data, model.prior_mean))
    if (Posterior result = by_groups(in_dual); !result.covariance.parts.empty()) return result;
  return by_groups(in_primal);
}

}  // namespace

Posterior::Posterior(Index p, Index k)
    : solution(p, k),
      covariance{p, {}, {}, Vector::Ones(k)},
      rss(Vector::Zero(k)),
      effective_dof(rss),
      residual_dof(rss),
      unexplained_squares(rss),
      total_squares(rss),
      noise_variance(Vector::Constant(k, kNaN)) {}

void Posterior::count_dof(const Inverse& inverse, double n_observed, double n_fitted) {
  put_columns((n_fitted - inverse.prior_share.array()).max(0.0).matrix(), inverse.columns,
              effective_dof);
  const Vector left = n_observed - n_fitted + inverse.prior_share.array();
  // Where the rows leave exactly the prior's share, nothing has cancelled.
  const bool is_exact = n_observed == n_fitted && inverse.null.rows() == 0;
  put_columns((left.array() > (is_exact || noise_is_given ? 0 : kLeastResidualDof)).select(left, 0),
              inverse.columns, residual_dof);
}

void Posterior::add_inverse(const Inverse& inverse, const Moments& moments) {
  count_dof(inverse, moments.n_samples, inverse.rank() + moments.is_centred);
  covariance.parts.push_back(part_from(inverse, moments));
}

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

void Posterior::set_noise_and_evidence(const Model& model, const Moments& moments,
                                       double log_weights, double log_shrinkage) {
  set_noise(model);
  const Index p = moments.n_features, k = moments.n_targets;
  total_squares = moments.centred_squares().segment(p, k);
  if (model.noise.is_diagonal()) unexplained_squares = rss;
  if (noise_is_given && model.noise.is_diagonal()) rss.array() /= noise_variance.array();
  Vector misfit = rss + model.prior_terms(solution.coef);
  if (!noise_is_given) misfit.array() /= noise_variance.array();
  const double log_precision =
      noise_is_given ? (model.noise_is_covariance ? -1 : 1) * model.noise.log_determinant()
                     : -noise_variance.array().log().sum();
  const double n_free = moments.n_samples - model.fit_intercept;
  const double of_rows = log_weights - n_free * std::log(2 * std::numbers::pi) -
                         (model.fit_intercept ? std::log(moments.total_weight) : 0);
  log_evidence = (k * of_rows + log_shrinkage + n_free * log_precision - misfit.sum()) / 2;

  const double rounding = rank_threshold(1, p);
  if (!model.has_proper_prior())
    why_no_evidence = kImproperPrior;
  else if (solution.any_rank_deficient())
    why_no_evidence =
        "the prior is too faint to register beside X, so the design is rank-deficient; centre or "
        "scale X, or raise alpha";
  else if (!noise_is_given &&
           (noise_variance.array() <=
            rounding * rounding * moments.raw_squares.segment(p, k).array() / moments.n_samples)
               .any())
    why_no_evidence =
        "a target is fitted exactly, so its noise variance is zero; give noise_precision";
}

void Posterior::undo_whitening(const Whitening& whitening) {
  log_evidence += rss.size() * whitening.log_determinant() / 2;
  if (whitening.x_origin.size() == 0) return;
  solution.intercept -= product(whitening.x_origin, solution.coef);
  for (CovariancePart& part : covariance.parts) part.removed = whitening.x_origin;
}

Vector Posterior::r_squared() const {
  return (total_squares.array() > 0)
      .select(1 - unexplained_squares.array() / total_squares.array(), kNaN);
}

void Posterior::correlate_noise(Matrix products) {
  const Index k = products.rows();
  const Vector squares = products.diagonal(),
               factors = (squares.array() > 0)
                             .select(covariance.scales.cwiseQuotient(squares.cwiseSqrt()), 0);
  for (Index s = 0; s < k; ++s)
    products.row(s).tail(k - s).array() *= factors[s] * factors.tail(k - s).array();
  products.diagonal() = noise_variance;
  mirror_upper(products);
  covariance.link = Covariance::Link::estimated_noise;
  covariance.noise_covariance = std::move(products);
}

void Posterior::put(Posterior&& part, const Indices& targets) {
  for (const auto field : {&Posterior::rss, &Posterior::effective_dof, &Posterior::residual_dof,
                           &Posterior::unexplained_squares, &Posterior::total_squares})
    put_columns(part.*field, targets, this->*field);
  for (CovariancePart& factor : part.covariance.parts) {
    for (Index& column : factor.columns) column = targets[column];
    covariance.parts.push_back(std::move(factor));
  }
  std::ranges::move(part.covariance.owners, std::back_inserter(covariance.owners));
  log_evidence += part.log_evidence;
  if (!part.why_no_evidence.empty()) why_no_evidence = part.why_no_evidence;
}

void Posterior::spread(const ObservedTargets& observed) {
  solution = observed.spread(solution);
  for (Vector* field :
       {&rss, &effective_dof, &residual_dof, &noise_variance, &unexplained_squares, &total_squares})
    *field = observed.spread(*field);
  if (noise_covariance.size() == 0) noise_covariance = covariance.noise_covariance;
  if (noise_covariance.rows() > 1)
    noise_covariance = transpose_of(observed.spread(noise_covariance));
  if (noise_covariance.size()) noise_covariance = observed.spread(noise_covariance);
  covariance.places = observed.kept;
  covariance.n_targets = rss.size();
  for (CovariancePart& part : covariance.parts)
    if (observed.lacks_intercept(part.columns[0])) part.root.rightCols(1).setConstant(kNaN);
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

bool estimates_correlation(const Model& model, NoiseCorrelation correlation) {
  const Index k = model.noise.size();
  return correlation == NoiseCorrelation::wanted && !model.has_noise() && k > 1 &&
         k <= kMostCorrelatedTargets;
}

Extent extent_for(const Model& model, NoiseCorrelation correlation) {
  const bool pairs_targets =
      !model.noise.is_diagonal() || estimates_correlation(model, correlation);
  return pairs_targets ? Extent::all_columns : Extent::features;
}

Posterior primal_posterior(Solution solution, const std::vector<Inverse>& inverses,
                           Summary& summary, const Model& model, double log_weights,
                           NoiseCorrelation correlation, Ladder* ladder) {
  const Moments& moments = summary.moments();
  const Index p = moments.n_features, k = moments.n_targets;
  Posterior result(p, k);
  result.solution = std::move(solution);
  result.noise_is_given = model.has_noise();
  double log_shrinkage = p * model.rotation.shifts.array().log().sum();
  if (model.has_proper_prior()) log_shrinkage += k * model.feature_prior.log_determinant();
  for (const Inverse& inverse : inverses) {
    result.add_inverse(inverse, moments);
    log_shrinkage -= inverse.log_determinant.sum();
  }
  const Matrix& coef = result.solution.coef;
  const Matrix faint = residuals_near_interpolation(summary, model, result);
  Matrix products;
  if (estimates_correlation(model, correlation))
    products = faint.size() ? upper_products(faint) : residual_products(summary, coef);
  result.rss = products.size() ? Vector(products.diagonal())
               : faint.size()  ? column_sums(faint.cwiseAbs2())
                               : whitened_squares(summary, model, coef);
  if (!model.noise.is_diagonal())
    result.unexplained_squares = residual_squares(summary, {Vector::Zero(k)}, coef);
  result.set_noise_and_evidence(model, moments, log_weights, log_shrinkage);
  if (products.size() == 0) return result;
  result.correlate_noise(std::move(products));
  share_normals(summary, ladder, model, result.covariance);
  return result;
}

Posterior primal_posterior(const Data& data, const Model& model, NoiseCorrelation correlation) {
  return posterior_by_groups(data, model, separable_groups(data, model), correlation, in_primal);
}

Posterior posterior(Summary summary, const Model& model, double log_weights,
                    NoiseCorrelation correlation) {
  require_estimable_noise(model, false);
  PrimalSystem system(std::move(summary), Penalty(model.feature_prior), model.rotation.shifts,
                      Need::variances);
  return posterior(system, model, log_weights, correlation);
}

Posterior posterior(PrimalSystem& system, const Model& model, double log_weights,
                    NoiseCorrelation correlation) {
  Solution solution = solve(system, model);
  return primal_posterior(std::move(solution), system.inverses(model.rotation.shifts),
                          system.summary(), model, log_weights, correlation, &system.ladder());
}

Posterior posterior(const Data& data, const Model& model, NoiseCorrelation correlation,
                    Index min_rows) {
  require_estimable_noise(model, !data.noise.empty());
  const auto observed = ObservedTargets::of(data, model, min_rows);
  if (!observed) return posterior_of_observed(data, model, correlation);
  Posterior result = posterior_of_observed(observed->data, observed->model, correlation);
  result.spread(*observed);
  return result;
}

Posterior posterior(const Data& data, const RowCovariance& covariance, const Model& model,
                    NoiseCorrelation correlation) {
  if (covariance.empty()) return posterior(data, model, correlation);
  require_estimable_noise(model, !data.noise.empty());
  const auto observed = ObservedTargets::of(data, model, 1);
  if (!observed) return posterior_of_correlated(data, covariance, model, correlation);
  Posterior result =
      posterior_of_correlated(observed->data, covariance, observed->model, correlation);
  result.spread(*observed);
  return result;
}

}  // namespace ridgekit

#include "inference/wide.hpp"

#include "inference/squares.hpp"
#include "linalg/product.hpp"
#include "runtime/memory.hpp"
#include "system/residuals.hpp"
#include "system/row_space.hpp"
#include "system/solve.hpp"

namespace ridgekit {
namespace {

Inverse invert_free_part(const FreePart& free, const Moments& moments) {
  if (free.x.cols() == 0) return {{}, Matrix(0, 0), Matrix(0, 1), Matrix(0, 0), {}, {}, 1};
  const Semidefinite identity(free.x.cols());
  const Vector no_shift = Vector::Zero(1);
  return PrimalSystem(Summary(*free.source, moments), Penalty(identity), no_shift, Need::variances)
      .inverses(no_shift)[0];
}

// None if the penalised part of the fit may be singular, or needed more than the ladder's factors.
std::vector<Inverse> dual_inverses(DualSystem& system, const Model& model,
                                   const Solution& solution) {
  const Vector& shifts = model.rotation.shifts;
  if (shifts.minCoeff() == 0) return {};
  auto& reduced = system.reduction(true).system;
  const bool is_singular = solution.any_rank_deficient() || (solution.methods & kPivotedQr);
  if (!reduced || (is_singular && reduced->is_negligible(shifts.minCoeff()))) return {};
  return reduced->inverses(shifts);
}

// What each sample contributes to a regression on the free part, along each row of its root.
Matrix regression_weights(const FreePart& free, const CovariancePart& part) {
  const Matrix first = free.weights.col(0).asDiagonal() * part.along_root(free.x) *
                       part.variances.col(0).asDiagonal();
  // Those are the seminormal equations. A Newton step makes them reproduce the free part itself.
  Matrix reproduced(part.root.cols(), first.cols());
  reproduced.topRows(free.x.cols()) =
      product(Matrix(free.x.rowwise() - part.origin).transpose(), first);
  reproduced.bottomRows(1) = column_sums(first);
  Matrix defect = Matrix::Identity(first.cols(), first.cols());
  add_product(-1, part.root, reproduced, defect);
  return first + product(first, defect);
}

// All that the shifts share.
DualCovariance dual_without_inverse(const Data& data, const FeatureRows& features,
                                    const FreePart& free, const CovariancePart& of_free,
                                    bool fit_intercept) {
  DualCovariance dual{.x = data.x,
                      .samples = free.samples,
                      .free_features = features.free_features(),
                      .origin = features.origin(),
                      .scales = features.variances().cwiseSqrt(),
                      .root_weights = free.weights.cwiseSqrt().transpose()};
  if (fit_intercept && !features.whole())
    dual.origin = data.x.middle_rows(features.samples()[0], 1).to_matrix();
  dual.regression_weights = regression_weights(free, of_free);
  dual.regressions = dual.combine_rows(dual.regression_weights);
  return dual;
}

// Without a shift the prior only sets the units in which a direction counts as unseen. The columns'
// own spreads make that the same whatever their units. Columns that are alike keep theirs.
Model with_natural_units(const Data& data, Model model) {
  constexpr double kAlikeSquares = 100;
  if (model.rotation.shifts.maxCoeff() > 0) return model;
  const Index p = data.n_features();
  const DataRows rows({data.x, {}, {}, {}, data.omit_nan});
  const Moments moments = summarise(rows, model.fit_intercept, Extent::none);
  const Vector raw = moments.raw_squares.head(p), centred = moments.centred_squares().head(p);
  const double rounding = std::pow(rank_threshold(moments.n_samples, p), 2);
  const Vector squares = (centred.array() > rounding * raw.array()).select(centred, raw);
  const auto counts = squares.array() > kLeastSquare;
  model.feature_prior = Semidefinite(p);
  if (squares.maxCoeff() > kAlikeSquares * counts.select(squares, kInfinity).minCoeff())
    model.feature_prior = model.feature_prior.scaled(counts.select(squares, 1));
  return model;
}

}  // namespace

FreePart::FreePart(const DataRows& rows, const FeatureRows& features)
    : samples(features.samples()) {
  const Indices& free = features.free_features();
  const Index n = rows.n_rows;
  Matrix all_x(n, std::ssize(free)), all_y(n, rows.n_targets), all_weights(n, 1);
  for (Index f = 0; f < all_x.cols(); ++f)
    rows.data().x.column(free[f]).copy_to(&all_x(0, f), all_x.cols());
  rows.read_targets(0, all_y);
  put_rows(transpose_of(features.sample_weights()), samples, all_weights);
  std::ranges::sort(samples);
  x = take_rows(all_x, samples);
  y = take_rows(all_y, samples);
  weights = take_rows(all_weights, samples);
  source.emplace(Data{x, y, weights});
}

Matrix reduced_deviations(const DataRows& rows, const FeatureRows& features,
                          const Problems& problems, bool fit_intercept) {
  AnchoredTargets targets(rows, features, problems, fit_intercept);
  if (Matrix mean = problems.prior_mean; mean.size()) {
    for (const Index j : features.free_features()) mean.row(j).setZero();
    add_product(-1, targets.x, mean, targets.y);
  }
  return features.reduce_targets(targets.y);
}

Posterior dual_posterior(Solution solution, DualSystem& system, const DataRows& rows,
                         const Model& model, NoiseCorrelation correlation) {
  Posterior result(rows.n_features, rows.n_targets);
  result.solution = std::move(solution);
  std::vector<Inverse> inverses = dual_inverses(system, model, result.solution);
  const auto is_accurate = [](const Inverse& of) { return of.amplification <= kVarianceLimit; };
  if (inverses.empty() || !std::ranges::all_of(inverses, is_accurate)) return result;
  const FeatureRows& features = system.reduction(true).features;
  const FreePart free(rows, features);
  const Moments moments = summarise(*free.source, model.fit_intercept);
  const CovariancePart of_free = part_from(invert_free_part(free, moments), moments);
  const Index n = moments.n_samples, m = features.n_features;
  if (of_free.root.rows() + m != n) return result;
  const DualCovariance shared =
      dual_without_inverse(rows.data(), features, free, of_free, model.fit_intercept);

  const Problems problems = problems_for(model, {}, Vector::Ones(1));
  Matrix residuals = reduced_deviations(rows, features, problems, model.fit_intercept);
  double log_shrinkage = m * problems.shifts.array().log().sum();
  for (Inverse& inverse : inverses) {
    const Vector shifts = take_columns(problems.shifts, inverse.columns);
    // They are the shift times the dual's solution, so nothing cancels near interpolation.
    Matrix along = product(inverse.root, take_columns(residuals, inverse.columns));
    along.array() *= (inverse.variances * shifts.asDiagonal()).array();
    put_columns(product(inverse.root.transpose(), along), inverse.columns, residuals);
    result.count_dof(inverse, n, n);
    log_shrinkage -= inverse.log_determinant.sum();

    CovariancePart& part = result.covariance.parts.emplace_back(of_free);
    part.columns = inverse.columns;
    part.variances = of_free.variances.replicate(1, shifts.size());
    DualCovariance& dual = part.dual.emplace(shared);
    dual.root = features.expand(std::exchange(inverse.root, {}).transpose());
    if (n < rows.n_rows) dual.root = take_rows(dual.root, free.samples);
    dual.variances = std::move(inverse.variances);
    dual.shifts = shifts;
    dual.amplification = inverse.amplification;
  }
  if (model.rotation.back.size()) residuals = product(residuals, model.rotation.back);
  result.unexplained_squares = column_sums(residuals.cwiseAbs2());
  if (!model.noise.is_diagonal())
    residuals =
        product(residuals, NoiseRoot(model.noise, model.noise_is_covariance).root.transpose());
  result.rss = column_sums(residuals.cwiseAbs2());
  result.set_noise_and_evidence(model, moments, rows.log_weights(), log_shrinkage);
  if (estimates_correlation(model, correlation)) result.correlate_noise(upper_products(residuals));
  return result;
}

Posterior posterior_in_row_space(Solution solution, const Data& data, const Model& model,
                                 NoiseCorrelation correlation, DualSystem* solved) {
  const Index p = data.n_features();
  const Model in_units = with_natural_units(data, model);
  const bool shares_units =
      model.rotation.shifts.maxCoeff() > 0 || in_units.feature_prior.is_identity();
  RowSpace space(data, in_units, RowSpace::Basis::wanted, shares_units ? solved : nullptr);
  // Only the free features are still columns of X, whose rank is judged with their origin.
  Vector narrow_origin = Vector::Zero(space.data.n_features());
  if (data.x_origin) {
    for (Index j = 0, f = space.basis.rows(); j < p; ++j)
      if (space.scales[j] == 0) narrow_origin[f++] = (*data.x_origin)[j];
    space.data.x_origin = &narrow_origin;
  }
  Posterior result = primal_posterior(space.data, space.model, correlation);
  result.solution = std::move(solution);
  // The narrow problem's targets have lost what the prior mean predicts.
  if (model.prior_mean.size()) count_squares(result, data, model);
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

Posterior wide_posterior(Solution solution, DualSystem& system, const DataRows& rows,
                         const Model& model, NoiseCorrelation correlation) {
  Posterior result = dual_posterior(std::move(solution), system, rows, model, correlation);
  if (!result.covariance.parts.empty()) return result;
  return posterior_in_row_space(std::move(result.solution), rows.data(), model, correlation,
                                &system);
}

}  // namespace ridgekit

#include "inference/wide.hpp"

#include "inference/squares.hpp"
#include "linalg/product.hpp"
#include "runtime/memory.hpp"
#include "system/residuals.hpp"
#include "system/row_space.hpp"
#include "system/solve.hpp"

namespace ridgekit {
namespace {

// Rounding that is magnified by more than this may leave a small variance under eight digits.
constexpr double kMostCancelledRounding = 1e5;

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
  Matrix found = free.weights.col(0).asDiagonal() * part.along_root(free.x) *
                 part.variances.col(0).asDiagonal();
  // Those are the seminormal equations. Newton steps make them reproduce the free part itself, and
  // the second removes what a large mean would still magnify.
  const Matrix x = free.x.rowwise() - part.origin;
  Matrix reproduced(part.root.cols(), found.cols());
  for (int step = 0; step < 2; ++step) {
    reproduced.topRows(x.cols()) = product(x.transpose(), found);
    reproduced.bottomRows(1) = column_sums(found);
    Matrix defect = Matrix::Identity(found.cols(), found.cols());
    add_product(-1, part.root, reproduced, defect);
    found += product(found, defect);
  }
  return found;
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

// How many times larger than the reduced rows is what the free part took out of the scaled ones.
double cancellation(const DualCovariance& dual, const CovariancePart& of_free,
                    const Moments& reduced) {
  const Vector removed =
      (dual.regressions * dual.scales.asDiagonal()).rowwise().squaredNorm().transpose();
  return std::sqrt(removed.cwiseQuotient(of_free.variances.col(0).transpose()).sum() /
                   reduced.summed_squares.sum());
}

// Gives these null rows to the columns without a shift, which may then need a part of their own.
void add_null_rows(const Matrix& null, const Vector& shifts, std::vector<CovariancePart>& parts) {
  for (const CovariancePart& shared : std::exchange(parts, {})) {
    for (const bool is_shifted : {false, true}) {
      Indices places = index_range(std::ssize(shared.columns));
      std::erase_if(places, [&](Index c) { return (shifts[shared.columns[c]] > 0) != is_shifted; });
      if (places.empty()) continue;
      CovariancePart& part = parts.emplace_back(shared);
      part.variances = take_columns(shared.variances, places);
      for (Index& place : places) place = shared.columns[place];
      part.columns = std::move(places);
      if (is_shifted) continue;
      part.null = zeros(shared.null.rows() + null.rows(), null.cols() + 1);
      part.null.topRows(shared.null.rows()) = shared.null;
      part.null.bottomLeftCorner(null.rows(), null.cols()) = null;
    }
  }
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
  // Products with X itself round at the size of the rows before that.
  if (!features.free_features().empty()) {
    const double ratio =
        cancellation(shared, of_free, system.reduction(true).system->summary().moments());
    for (Inverse& inverse : inverses) {
      const double of_products = ratio * std::sqrt(inverse.amplification);
      if (of_products > kMostCancelledRounding) return result;
      inverse.amplification = std::max(inverse.amplification, of_products);
    }
  }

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
  RowSpace space(data, model, RowSpace::Basis::wanted, solved);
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
  const Vector& shifts = model.rotation.shifts;
  if (space.null) add_null_rows(*space.null, shifts, result.covariance.parts);
  result.covariance.unseen = {
      space.origin, space.scales, std::move(space.basis),
      (shifts.array() > 0).select(shifts.cwiseInverse(), space.null ? 0 : kInfinity)};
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

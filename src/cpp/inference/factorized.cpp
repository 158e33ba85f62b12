#include "inference/factorized.hpp"

#include "data/centred_parts.hpp"
#include "data/shifted_rows.hpp"
#include "inference/row_map.hpp"
#include "inference/wide.hpp"
#include "linalg/product.hpp"
#include "runtime/memory.hpp"
#include "summary/other_targets.hpp"
#include "system/row_space.hpp"
#include "system/solve.hpp"

namespace ridgekit {
namespace {

// A system is made for many fits, which repay a larger factor than one would.
constexpr Index kExpectedFits = 100;

Data with_zero_target(const Data& data) {
  static constexpr double kZero = 0;
  return {data.x,       ArrayView(&kZero, data.n_samples(), 1, 0, 0), data.weights, {}, false,
          data.x_origin};
}

}  // namespace

Factorized::Factorized(const Data& data, const RowCovariance& covariance,
                       const ModelArguments& arguments)
    : model_(arguments, data.n_features(), 1),
      whitened_(covariance.empty() ? nullptr
                                   : std::make_unique<WhitenedData>(
                                         with_zero_target(data), covariance, model_.fit_intercept)),
      centred_x_(whitened_ ? whitened_->x.centred : data.x),
      rows_(with_zero_target(whitened_ ? whitened_->data : data)) {
  if (whitened_ && !data.weights.empty()) given_weights_ = data.weights.to_matrix();
  Job job = Job::of(rows_, model_.feature_prior, model_.rotation.shifts, Need::coefficients);
  job.n_problems = kExpectedFits;
  const bool iterates = plan(job).form == Form::iterative;
  const Plan route = iterates ? plan(job) : plan_for(rows_, model_, Need::variances);
  form_ = route.form;
  system_ = System::of(rows_, model_.feature_prior, model_.fit_intercept, route);
  // The first fit makes every factor that later ones read.
  if (iterates)
    rows_.data().check_all();
  else
    needs_qr_ = system_->fit({model_.rotation.shifts}).methods & (kQr | kPivotedQr);
}

Model Factorized::target_model(Index n_targets, const ArrayView& prior_mean) const {
  const double alpha = shift();
  ModelArguments arguments{ArrayView(&alpha, 1, 1, 1, 1)};
  arguments.prior_mean = prior_mean;
  arguments.fit_intercept = model_.fit_intercept;
  return {arguments, rows_.n_features, n_targets};
}

Data Factorized::with_targets(const ArrayView& y) const {
  Data data = rows_.data();
  data.y = y;
  return data;
}

std::unique_ptr<WhitenedArray> Factorized::whiten(const ArrayView& y) const {
  if (!whitened_) return {};
  // Whitening passes over the rows of weight zero.
  Data{}.check_values(y, "Y");
  return std::make_unique<WhitenedArray>(*whitened_->whitening, y, "Y");
}

Solution Factorized::solve(const ArrayView& y, const ArrayView& prior_mean) const {
  const Problems problems = problems_for(target_model(y.cols, prior_mean), {}, Vector::Ones(1));
  const auto white = whiten(y);
  Solution found = system_->fit(DataRows(with_targets(white ? white->view() : y)), problems);
  if (white) found.intercept += white->origin;
  if (const Vector* origin = rows_.data().x_origin) found.intercept -= product(*origin, found.coef);
  return require_finite(std::move(found));
}

Posterior Factorized::posterior(const ArrayView& y, const ArrayView& prior_mean,
                                const ErrorRequest& errors) const {
  Model model = target_model(y.cols, prior_mean);
  model.feature_prior = model_.feature_prior;
  const auto white = whiten(y);
  const DataRows rows(with_targets(white ? white->view() : y));
  Posterior result = classical_posterior(rows, model);
  if (white) {
    result.undo_whitening(*whitened_->whitening);
    result.solution.intercept += white->origin;
  }
  make_robust(result, rows.data(), model, errors);
  return result;
}

Vector Factorized::leverages() const {
  const Index n = centred_x_.rows, p = centred_x_.cols;
  // Fitted values are then sums of large terms that cancel, and the rank may turn on the units.
  if (form_ == Form::dual && needs_qr_ && (whitened_ || shift() == 0) &&
      fits_in_memory(5.0 * n * p))
    return leverages_in_row_space();
  if (!whitened_) return system_->leverages(shift());
  if (n < p) return leverages_by_fits();
  if (form_ == Form::primal)
    return correlated_leverages(static_cast<PrimalSystem&>(*system_), centred_x_);
  PrimalSystem own(Summary(rows_, model_.fit_intercept), Penalty(model_.feature_prior),
                   model_.rotation.shifts, Need::variances);
  return correlated_leverages(own, centred_x_);
}

Vector Factorized::leverages_in_row_space() const {
  const Index p = centred_x_.cols;
  Data data = rows_.data();
  // Without a prior no leverage depends on the units, so each column takes those of its norm.
  Vector scales = Vector::Ones(p);
  if (shift() == 0) {
    const Vector squares = summarise(rows_, model_.fit_intercept, Extent::none).raw_squares;
    for (Index j = 0; j < p; ++j)
      if (squares[j] > kLeastSquare) scales[j] = std::ldexp(1.0, -std::ilogb(squares[j]) / 2);
  }
  const Vector zero = Vector::Zero(p),
               wide_origin = (data.x_origin ? *data.x_origin : zero).cwiseProduct(scales);
  const ShiftedRows scaled(centred_x_, zero, &scales);
  const ArrayView weights = given_weights_.size() ? ArrayView(given_weights_) : ArrayView();
  const RowSpace space(
      with_zero_target({scaled, {}, whitened_ ? weights : data.weights, {}, false, &wide_origin}),
      model_, RowSpace::Basis::wanted);
  std::optional<WhitenedArray> white;
  Vector origin = *space.data.x_origin;
  if (whitened_) origin += white.emplace(*whitened_->whitening, space.data.x, "X").origin;
  data.x = white ? white->view() : space.data.x;
  data.x_origin = &origin;
  const DataRows rows(data);
  PrimalSystem system(Summary(rows, model_.fit_intercept), Penalty(space.model.feature_prior),
                      model_.rotation.shifts, Need::variances);
  return white ? correlated_leverages(system, white->centred) : system.leverages(shift());
}

// Each row's fitted value for a target that is 1 there, and 0 elsewhere.
Vector Factorized::leverages_by_fits() const {
  constexpr Index kStep = 480;
  const Index n = centred_x_.rows;
  const Moments moments = summarise(rows_, model_.fit_intercept, Extent::none);
  const CentredParts x(centred_x_, moments.origin, moments.offset);
  Vector found = Vector::Zero(n);
  // The fit passes through the weighted mean.
  if (model_.fit_intercept)
    found = transpose_of(whitened_->whitening->precision_times(Matrix::Ones(n, 1))) /
            moments.total_weight;
  for (Index first = 0; first < n; first += kStep) {
    const Index count = std::min(kStep, n - first);
    const Matrix coef = solve(Matrix(Matrix::Identity(n, n).middleCols(first, count)), {}).coef;
    Matrix fitted(count, count);
    x.multiply(first, coef, x.at_mean(coef), fitted);
    found.segment(first, count) += fitted.diagonal().transpose();
  }
  return found;
}

// Whitening mixes the rows, so these are not the leverages of the whitened ones.
Vector Factorized::correlated_leverages(PrimalSystem& system, const ArrayView& x) const {
  constexpr Index kStep = 48;
  const Index n = x.rows;
  Vector found = Vector::Zero(n);
  const Vector& shifts = model_.rotation.shifts;
  const CovariancePart part = part_from(system.inverses(shifts)[0], system.summary().moments());
  const Matrix root = part.variances.col(0).cwiseSqrt().asDiagonal() * part.root;
  for (Index first = 0; first < root.rows(); first += kStep) {
    Matrix along(n, std::min(kStep, root.rows() - first));
    RowMap(x, part.origin, root.middleRows(first, along.cols()))
        .for_each([&](Index row, MatrixRef block) { along.middleRows(row, block.rows()) = block; });
    found += whitened_->whitening->precision_times(along).cwiseProduct(along).rowwise().sum();
  }
  return found;
}

Posterior Factorized::classical_posterior(const DataRows& rows, const Model& model) const {
  constexpr auto kWanted = NoiseCorrelation::wanted;
  const Problems problems = problems_for(model, {}, Vector::Ones(1));
  if (form_ == Form::primal || form_ == Form::eliminated) {
    auto& system = static_cast<PrimalSystem&>(*system_);
    Summary summary =
        summarise_targets(system.summary().moments(), rows, extent_for(model, kWanted));
    Solution solution = require_finite(system.fit_on(summary, problems));
    return primal_posterior(std::move(solution), system.inverses(problems.shifts), summary, model,
                            rows.log_weights(), kWanted);
  }
  if (form_ == Form::iterative || prior_mean_swamps(rows.data(), model.prior_mean))
    return ridgekit::posterior(rows.data(), model, kWanted);
  auto& system = static_cast<DualSystem&>(*system_);
  return wide_posterior(require_finite(system.fit(rows, problems)), system, rows, model);
}

}  // namespace ridgekit

#include "inference/factorized.hpp"

#include "inference/wide.hpp"
#include "summary/other_targets.hpp"
#include "system/solve.hpp"

namespace ridgekit {
namespace {

// A system is made for many fits, which repay a larger factor than one would.
constexpr Index kExpectedFits = 100;

Data with_zero_target(const Data& data) {
  static constexpr double kZero = 0;
  return {data.x, ArrayView(&kZero, data.n_samples(), 1, 0, 0), data.weights};
}

}  // namespace

Factorized::Factorized(const Data& data, const ModelArguments& arguments)
    : model_(arguments, data.n_features(), 1), rows_(with_zero_target(data)) {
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
    system_->fit({model_.rotation.shifts});
}

Model Factorized::target_model(Index n_targets, const ArrayView& prior_mean) const {
  const double alpha = shift();
  ModelArguments arguments{ArrayView(&alpha, 1, 1, 1, 1)};
  arguments.prior_mean = prior_mean;
  arguments.fit_intercept = model_.fit_intercept;
  return {arguments, rows_.n_features, n_targets};
}

Solution Factorized::solve(const ArrayView& y, const ArrayView& prior_mean) const {
  const Problems problems = problems_for(target_model(y.cols, prior_mean), {}, Vector::Ones(1));
  return require_finite(system_->fit(DataRows(with_targets(y)), problems));
}

Posterior Factorized::posterior(const ArrayView& y, const ArrayView& prior_mean) const {
  Model model = target_model(y.cols, prior_mean);
  model.feature_prior = model_.feature_prior;
  constexpr auto kWanted = NoiseCorrelation::wanted;
  const DataRows rows(with_targets(y));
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

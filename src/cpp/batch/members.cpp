#include "batch/members.hpp"

#include "model/observed.hpp"
#include "runtime/errors.hpp"
#include "runtime/parallel.hpp"
#include "runtime/simd.hpp"
#include "system/solve.hpp"

namespace ridgekit {
namespace {

Model first_model_of(const StackedModel& model, const Outputs& outputs) {
  try {
    return {model[0], outputs.n_features, outputs.n_targets};
  } catch (const BadInput& error) {
    if (model.is_shared()) throw;
    throw in_problem(0, error);
  }
}

void write(ConstMatrixRef values, double* into, Index problem, Index stride) {
  ArrayView(values).copy_to(into + problem * values.rows() * stride, stride);
}

}  // namespace

ModelArguments StackedModel::operator[](Index i) const {
  return {alpha[i],
          noise[i],
          prior_mean[i],
          prior_precision[i],
          prior_target_precision[i],
          noise_is_covariance,
          fit_intercept};
}

StackedModel StackedModel::for_target(Index t) const {
  StackedModel part = *this;
  for (ArrayView* view : {&part.alpha.first, &part.noise.first, &part.prior_target_precision.first})
    if (view->cols > 1) *view = view->block(view->rows > 1 ? t : 0, t, 1, 1);
  if (!prior_mean.first.empty()) part.prior_mean.first = prior_mean.first.column(t);
  return part;
}

Outputs Outputs::for_target(Index t) const {
  Outputs part = *this;
  part.n_targets = 1;
  part.n_samples += t;
  for (double** field : {&part.coef, &part.intercept, &part.coef_std, &part.intercept_std,
                         &part.noise_variance, &part.rss, &part.residual_dof})
    if (*field) *field += t;
  return part;
}

void Outputs::put_counts(Index problem, std::span<const Index> counts) const {
  for (Index t = 0; t < n_targets; ++t)
    n_samples[problem * stride + t] = counts[counts.size() > 1 ? t : 0];
}

void Outputs::put_no_data(Index problem, std::span<const Index> counts) const {
  put_counts(problem, counts);
  for (double* field : {coef, coef_std})
    for (Index j = 0; field && j < n_features; ++j)
      std::fill_n(field + (problem * n_features + j) * stride, n_targets, kNaN);
  for (double* field : {intercept, intercept_std, noise_variance, rss, residual_dof})
    if (field) std::fill_n(field + problem * stride, n_targets, kNaN);
}

void Outputs::put(Index problem, const Solution& solution) const {
  if (solution.any_rank_deficient()) is_rank_deficient[problem] = true;
  put_counts(problem, solution.n_samples);
  write(solution.coef, coef, problem, stride);
  write(solution.intercept, intercept, problem, stride);
}

void Outputs::put(Index problem, const Posterior& posterior) const {
  put(problem, posterior.solution);
  write(posterior.covariance.of_coef(), coef_std, problem, stride);
  write(posterior.covariance.of_intercept(), intercept_std, problem, stride);
  write(posterior.noise_variance, noise_variance, problem, stride);
  write(posterior.rss, rss, problem, stride);
  write(posterior.residual_dof, residual_dof, problem, stride);
}

MemberSolver::MemberSolver(const StackedModel& stacked, const Outputs& results, Index min_periods,
                           bool has_row_noise)
    : model(stacked),
      outputs(results),
      min_rows(min_periods),
      first_model(first_model_of(model, outputs)) {
  if (outputs.coef_std) require_estimable_noise(first_model, has_row_noise);
}

bool MemberSolver::is_large(Index n_rows) const {
  const Index p = outputs.n_features;
  return double(n_rows) * simd::padded(p + outputs.n_targets) * (8 + std::min(n_rows, p) / 2) > 1e7;
}

void MemberSolver::with_model(Index problem, FunctionRef<void(const Model&)> use) const {
  try {
    if (model.is_shared())
      use(first_model);
    else
      use(Model(model[problem], outputs.n_features, outputs.n_targets));
  } catch (const BadInput& error) {
    throw in_problem(problem, error);
  }
}

void MemberSolver::solve(Index problem, const Data& data) const {
  const FixedSplitScope fixed;
  std::optional<SerialScope> serial;
  if (!is_large(data.n_samples())) serial.emplace();
  with_model(problem, [&](const Model& own) {
    try {
      if (outputs.coef_std)
        outputs.put(problem, posterior(data, own, NoiseCorrelation::unwanted, min_rows));
      else
        outputs.put(problem, ridgekit::solve(data, own, Vector::Ones(1), min_rows));
    } catch (const NoData&) {
      outputs.put_no_data(problem, usable_counts(data, own));
    }
  });
}

void MemberSolver::solve(Index problem, Summary summary) const {
  const SerialScope serial;
  with_model(problem, [&](const Model& own) {
    if (outputs.coef_std)
      outputs.put(problem, posterior(std::move(summary), own, 0));
    else
      outputs.put(problem, ridgekit::solve(std::move(summary), own, Vector::Ones(1)));
  });
}

}  // namespace ridgekit

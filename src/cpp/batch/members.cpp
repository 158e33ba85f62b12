#include "batch/members.hpp"

#include "batch/faded_errors.hpp"
#include "inference/robust.hpp"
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

// Each `n_targets` columns go to a problem of their own.
void write(ConstMatrixRef values, double* into, Index problem, const Outputs& outputs) {
  const Index k = outputs.n_targets, size = values.rows() * outputs.stride;
  if (outputs.stride == 1)
    return ArrayView(values).transposed().copy_to(into + problem * size, size);
  for (Index first = 0; first < values.cols(); first += k, ++problem)
    ArrayView(values.middleCols(first, k)).copy_to(into + problem * size, outputs.stride);
}

bool may_be_full(const Stack& stack) { return stack.step && stack.first.rows > 1; }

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

StackedModel StackedModel::for_targets(Index first, Index count) const {
  StackedModel part = *this;
  for (ArrayView* view : {&part.alpha.first, &part.noise.first, &part.prior_target_precision.first})
    if (view->cols > 1)
      *view = view->rows > 1 ? view->block(first, first, count, count)
                             : view->block(0, first, 1, count);
  if (ArrayView& mean = part.prior_mean.first; !mean.empty())
    mean = mean.block(0, first, mean.rows, count);
  return part;
}

Outputs Outputs::for_targets(Index first, Index size) const {
  Outputs part = *this;
  part.n_targets = size;
  part.n_samples = &count(0, first);
  for (double** field : {&part.coef, &part.intercept, &part.coef_std, &part.intercept_std,
                         &part.noise_variance, &part.rss, &part.residual_dof, &part.r_squared})
    if (*field) *field += first;
  return part;
}

void Outputs::put_counts(Index problem, std::span<const Index> counts) const {
  for (Index t = 0; t < n_targets; ++t) count(problem, t) = counts[counts.size() > 1 ? t : 0];
}

void Outputs::put_no_data(Index problem, std::span<const Index> counts) const {
  put_counts(problem, counts);
  for (double* field : {coef, coef_std})
    for (Index j = 0; field && j < n_features; ++j)
      std::fill_n(field + (problem * n_features + j) * stride, n_targets, kNaN);
  for (double* field : {intercept, intercept_std, noise_variance, rss, residual_dof, r_squared})
    if (field) std::fill_n(field + problem * stride, n_targets, kNaN);
}

void Outputs::put(Index problem, const Solution& solution) const {
  const Indices& counts = solution.n_samples;
  for (Index c = 0; c < solution.coef.cols(); ++c) {
    const Index own = problem + c / n_targets;
    if (solution.is_rank_deficient[c]) is_rank_deficient[own] = true;
    count(own, c % n_targets) = counts[counts.size() > 1 ? c : 0];
  }
  write(solution.coef, coef, problem, *this);
  write(solution.intercept, intercept, problem, *this);
}

void Outputs::put(Index problem, const Posterior& posterior) const {
  put(problem, posterior, posterior.covariance.of_coef(), posterior.covariance.of_intercept());
}

void Outputs::put(Index problem, const Posterior& posterior, ConstMatrixRef of_coef,
                  ConstMatrixRef of_intercept) const {
  put(problem, posterior.solution);
  write(of_coef, coef_std, problem, *this);
  write(of_intercept, intercept_std, problem, *this);
  write(posterior.noise_variance, noise_variance, problem, *this);
  write(posterior.rss, rss, problem, *this);
  write(posterior.residual_dof, residual_dof, problem, *this);
  write(posterior.r_squared(), r_squared, problem, *this);
}

MemberSolver::MemberSolver(const StackedModel& stacked, const Outputs& results, Index min_periods,
                           bool has_row_noise, const ErrorRule& rule)
    : model(stacked),
      outputs(results),
      min_rows(min_periods),
      errors(rule),
      first_model(first_model_of(model, outputs)),
      has_separate_targets(first_model.has_separate_targets() && !may_be_full(model.noise) &&
                           !may_be_full(model.prior_target_precision)) {
  if (outputs.coef_std) require_estimable_noise(first_model, has_row_noise);
}

MemberSolver MemberSolver::for_targets(Index first, Index count) const {
  return {model.for_targets(first, count), outputs.for_targets(first, count), min_rows, false,
          errors};
}

bool MemberSolver::is_large(Index n_rows) const {
  // In multiply-adds, from which the threads lose little by sharing each member's work.
  constexpr double kLargeWork = 1e7;
  const Index p = outputs.n_features;
  return double(n_rows) * simd::padded(p + outputs.n_targets) * (8 + std::min(n_rows, p) / 2) >
         kLargeWork;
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

void MemberSolver::fit(Index problem, const Data& data, const Model& own) const {
  if (!outputs.coef_std)
    return outputs.put(problem, ridgekit::solve(data, own, Vector::Ones(1), min_rows));
  Posterior result = posterior(data, own, NoiseCorrelation::unwanted, min_rows);
  if (errors.is_robust()) make_robust(result, data, own, {.rule = errors, .gives_nan = true});
  outputs.put(problem, result);
}

void MemberSolver::solve_side_by_side(const Data& data, const Model& whole) const {
  const FixedSplitScope fixed;
  fit(0, data, whole);
}

void MemberSolver::solve(Index problem, const Data& data) const {
  solve_by(problem, data, [&](const Model& own) { fit(problem, data, own); });
}

void MemberSolver::solve_faded(Index problem, const Data& data, const Vector& decays,
                               Index min_periods) const {
  solve_by(problem, data, [&](const Model& own) {
    if (outputs.coef_std)
      put_faded_errors(data, decays, own, outputs, problem);
    else
      outputs.put(problem, ridgekit::solve(data, own, Vector::Ones(1), min_periods));
  });
}

void MemberSolver::solve_by(Index problem, const Data& data,
                            FunctionRef<void(const Model&)> use) const {
  const FixedSplitScope fixed;
  std::optional<SerialScope> serial;
  if (!is_large(data.n_samples())) serial.emplace();
  with_model(problem, [&](const Model& own) {
    try {
      use(own);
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

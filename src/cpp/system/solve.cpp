#include "system/solve.hpp"

#include "linalg/column_basis.hpp"
#include "linalg/product.hpp"
#include "model/observed.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "system/coupled.hpp"
#include "system/many_tall.hpp"
#include "system/own_rows.hpp"
#include "system/primal.hpp"

namespace ridgekit {
namespace {

// Each rotated column is the shortest of its kind, but the rotation is not orthogonal: the part of
// W - W0 in null(A) (Kronecker) null(H) must still be removed.
void remove_unseen_part(const Model& model, System& system, MatrixRef coef, MatrixRef intercept) {
  const Index k = coef.cols(), n_free = k - model.target_prior.rank();
  const Matrix free = model.rotation.back.bottomRows(n_free);
  const Matrix coordinates =
      ColumnBasis(free, Vector::Zero(n_free), 0).least_squares(Matrix::Identity(k, k), 0);
  Matrix deviation = coef;
  if (model.prior_mean.size()) deviation -= model.prior_mean;
  const Matrix along_free = product(deviation, coordinates.transpose());
  // The second call takes out the first one's rounding, which large columns would magnify.
  const Matrix unseen = along_free - system.shortest_equivalent(along_free).coef;
  const Solution rounding = system.shortest_equivalent(unseen);
  add_product(1, Matrix(rounding.coef - unseen), free, coef);
  add_product(1, rounding.intercept, free, intercept);
}

void rotate_back(const Model& model, const Vector& scales, System& system, Solution& solution) {
  const Matrix& back = model.rotation.back;
  const Index k = back.rows();
  if (k == 0) return;
  solution.methods |= kKronecker;
  for (Index s = 0; s < scales.size(); ++s) {
    auto coef = solution.coef.middleCols(s * k, k);
    auto intercept = solution.intercept.segment(s * k, k);
    coef = product(coef, back);
    intercept = product(intercept, back);
    if (scales[s] > 0 && model.target_prior.rank() < k && solution.is_rank_deficient[s * k + k - 1])
      remove_unseen_part(model, system, coef, intercept);
  }
}

// Every target has data, or H ties it to one that has.
Solution solve_observed(const Data& data, const Model& model, const Vector& scales) {
  std::vector<Indices> groups = separable_groups(data, model);
  if (groups.empty()) return CoupledSystem(data, model, scales, Need::coefficients).solve();
  if (groups.size() > 1) return solve_on_own_rows(data, model, scales, std::move(groups));
  const DataRows rows(data);
  const Problems problems = problems_for(model, {}, scales);
  const Plan route = plan(Job::of(rows, model.feature_prior, problems));
  if (route.many && route.form == Form::primal)
    return require_finite(
        fit_many_tall(route, rows, model.feature_prior, problems, model.fit_intercept));
  return solve(*System::of(rows, model.feature_prior, model.fit_intercept, route), model, problems,
               scales);
}

}  // namespace

std::vector<Indices> separable_groups(const Data& data, const Model& model) {
  if (data.weights.cols > 1 && !(model.noise.is_diagonal() && data.noise.empty()))
    throw BadInput(
        "sample_weight has a weight for each entry of Y, which needs diagonal noise; give one "
        "weight per row, or fold the weights into a noise_precision of shape (n, k, k)");
  if (!data.noise.empty()) return {};
  if (data.n_targets() == 1 || data.targets_share_rows()) return {{}};
  std::vector<Indices> groups = target_patterns(data);
  if (groups.size() == 1) return {{}};
  if (!model.noise.is_diagonal() || model.rotation.back.size()) return {};
  return groups;
}

Solution solve_by_groups(const Data& data, const std::vector<Indices>& groups, Index n_scales,
                         FunctionRef<Solution(const Indices&)> solve_group) {
  const Index k = data.n_targets();
  Solution solution(data.n_features(), n_scales * k);
  solution.n_samples.resize(k);
  for (const Indices& group : groups) {
    const Solution part = solve_group(group);
    solution.put(part, path_columns(group, n_scales, k));
    for (const Index t : group) solution.n_samples[t] = part.n_samples[0];
  }
  return solution;
}

Problems problems_for(const Model& model, const Indices& targets, const Vector& scales) {
  Problems problems{model.rotation.shifts, {}, model.rotation.into};
  if (model.prior_mean.size()) problems.prior_mean = problems.from_targets(model.prior_mean);
  if (!targets.empty()) {
    problems = problems.subset(targets);
    problems.targets.clear();
  }
  const Index k = problems.size();
  if (scales.size() > 1) {
    require_memory((4.0 + problems.prior_mean.rows()) * k * scales.size(), "the path",
                   "use fewer alphas");
    Indices repeated(scales.size() * k);
    for (Index c = 0; c < std::ssize(repeated); ++c) repeated[c] = c % k;
    problems = problems.subset(repeated);
  }
  for (Index s = 0; s < scales.size(); ++s) problems.shifts.segment(s * k, k) *= scales[s];
  return problems;
}

Solution solve(System& system, const Model& model, const Problems& problems, const Vector& scales) {
  Solution solution = system.fit(problems);
  rotate_back(model, scales, system, solution);
  return require_finite(std::move(solution));
}

Solution solve(System& system, const Model& model) {
  const Vector one = Vector::Ones(1);
  return solve(system, model, problems_for(model, {}, one), one);
}

Solution solve(Summary summary, const Model& model, const Vector& scales) {
  const Problems problems = problems_for(model, {}, scales);
  PrimalSystem system(std::move(summary), Penalty(model.feature_prior), problems.shifts,
                      Need::coefficients);
  return solve(system, model, problems, scales);
}

void rotate_back(const Model& model, Solution& solution) {
  const Matrix& back = model.rotation.back;
  if (back.size() == 0) return;
  solution.coef = product(solution.coef, back);
  solution.intercept = product(solution.intercept, back);
  solution.methods |= kKronecker;
}

Plan plan_for(const DataRows& rows, const Model& model, Need need) {
  if (need == Need::coefficients)
    return plan(Job::of(rows, model.feature_prior, problems_for(model, {}, Vector::Ones(1))));
  return plan(Job::of(rows, model.feature_prior, model.rotation.shifts, need));
}

Solution solve(const Data& data, const Model& model, const Vector& scales, Index min_rows) {
  const auto observed = ObservedTargets::of(data, model, min_rows);
  if (!observed) return solve_observed(data, model, scales);
  if (model.target_prior.is_diagonal() || scales.minCoeff() > 0)
    return observed->spread(solve_observed(observed->data, observed->model, scales));
  // At a scale of zero, H ties nothing.
  const auto untied = ObservedTargets::of(data, model, min_rows, ObservedTargets::Ties::cut);
  const Index k = data.n_targets();
  Solution path(data.n_features(), scales.size() * k);
  for (const ObservedTargets* targets : {observed.get(), untied.get()}) {
    Indices chosen, columns;
    for (Index c = 0; c < path.coef.cols(); ++c) {
      if ((scales[c / k] > 0) != (targets == observed.get())) continue;
      columns.push_back(c);
      if (c % k == 0) chosen.push_back(c / k);
    }
    if (chosen.empty()) continue;
    const Solution part = targets->spread(
        solve_observed(targets->data, targets->model, take_columns(scales, chosen)));
    path.put(part, columns);
    path.n_samples = part.n_samples;
  }
  return path;
}

void check_whole(const Data& data, const Model& model) {
  data.check_all();
  if (!data.noise.empty()) usable_counts(data, model);
}

}  // namespace ridgekit

#include "solve/solve.hpp"

#include "linalg/column_basis.hpp"
#include "linalg/product.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "solve/coupled.hpp"
#include "solve/dual.hpp"
#include "solve/iterative.hpp"
#include "solve/observed.hpp"
#include "solve/primal.hpp"

namespace ridgekit {
namespace {

using ShortestEquivalent = FunctionRef<Solution(ConstMatrixRef)>;

// Each rotated column is the shortest of its kind, but the rotation is not orthogonal: the part of
// W - W0 in null(A) (Kronecker) null(H) must still be removed.
void remove_unseen_part(const Model& model, ShortestEquivalent shortest, MatrixRef coef,
                        MatrixRef intercept) {
  const Index k = coef.cols(), n_free = k - model.target_prior.rank();
  const Matrix free = model.rotation.back.bottomRows(n_free);
  const Matrix coordinates =
      ColumnBasis(free, Vector::Zero(n_free), 0).least_squares(Matrix::Identity(k, k), 0);
  Matrix deviation = coef;
  if (model.prior_mean.size()) deviation -= model.prior_mean;
  const Matrix along_free = product(deviation, coordinates.transpose());
  const Solution seen = shortest(along_free);
  add_product(1, Matrix(seen.coef - along_free), free, coef);
  add_product(1, seen.intercept, free, intercept);
}

void rotate_back(const Model& model, const Vector& scales, ShortestEquivalent shortest,
                 Solution& solution) {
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
      remove_unseen_part(model, shortest, coef, intercept);
  }
}

Solution shortest_by_refit(const DataRows& rows, bool fit_intercept, ConstMatrixRef coef) {
  const Matrix fitted = product(rows.data().x, coef);
  const Vector weights = rows.all_weights();
  const DataRows refit({rows.data().x, fitted, weights.transpose(), {}, rows.data().omit_nan});
  return solve_columns(refit, Semidefinite(coef.rows()), {Vector::Zero(coef.cols())},
                       fit_intercept);
}

Solution solve_together(const DataRows& rows, const Model& model, const Vector& scales) {
  if (!prefers_dual(rows, model.feature_prior) && !needs_iteration(rows, model.feature_prior)) {
    Design design = checked_design(rows, model);
    return solve(design, model, scales);
  }
  Solution solution =
      solve_columns(rows, model.feature_prior, columns_for(model, {}, scales), model.fit_intercept);
  rotate_back(
      model, scales,
      [&](ConstMatrixRef coef) { return shortest_by_refit(rows, model.fit_intercept, coef); },
      solution);
  return solution;
}

Solution solve_apart(const Data& data, const Model& model, const Vector& scales,
                     const std::vector<Indices>& groups) {
  const Index k = data.n_targets();
  Solution solution(data.n_features(), scales.size() * k);
  solution.n_samples.resize(k);
  for (const Indices& group : groups) {
    const Solution part = solve_columns(DataRows(data, group), model.feature_prior,
                                        columns_for(model, group, scales), model.fit_intercept);
    solution.put(part, path_columns(group, scales.size(), k));
    for (const Index t : group) solution.n_samples[t] = part.n_samples[0];
  }
  return solution;
}

// Every target has data, or H ties it to one that has.
Solution solve_observed(const Data& data, const Model& model, const Vector& scales) {
  const std::vector<Indices> groups = separable_groups(data, model);
  if (groups.empty()) return CoupledSystem(data, model).solve(scales);
  if (groups.size() > 1) return require_finite(solve_apart(data, model, scales, groups));
  return require_finite(solve_together(DataRows(data), model, scales));
}

}  // namespace

Design checked_design(const DataRows& rows, const Model& model) {
  Design design(rows, model.fit_intercept);
  if (design.moments().n_samples == 0) throw NoData();
  return design;
}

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

Columns columns_for(const Model& model, const Indices& targets, const Vector& scales) {
  Columns columns{model.rotation.shifts, {}, model.rotation.into};
  if (model.prior_mean.size()) columns.prior_mean = columns.from_targets(model.prior_mean);
  if (!targets.empty()) {
    columns = columns.subset(targets);
    columns.targets.clear();
  }
  const Index k = columns.size();
  if (scales.size() > 1) {
    require_memory((4.0 + columns.prior_mean.rows()) * k * scales.size(), "the path",
                   "use fewer alphas");
    Indices repeated(scales.size() * k);
    for (Index c = 0; c < std::ssize(repeated); ++c) repeated[c] = c % k;
    columns = columns.subset(repeated);
  }
  for (Index c = 0; c < columns.size(); ++c) columns.shifts[c] *= scales[c / k];
  return columns;
}

bool prefers_dual(const RowSource& rows, const Semidefinite& prior) {
  return rows.n_rows < rows.n_features && prior.is_diagonal();
}

Solution solve_columns(const DataRows& rows, const Semidefinite& prior, const Columns& columns,
                       bool fit_intercept) {
  const auto solve_directly = [&](const Columns& some) {
    if (prefers_dual(rows, prior)) return solve_dual(rows, prior, some, fit_intercept);
    Design design(rows, fit_intercept);
    if (design.moments().n_samples == 0) throw NoData();
    return solve_primal(design, Penalty(prior), some);
  };
  return needs_iteration(rows, prior)
             ? solve_iteratively(rows, prior, columns, fit_intercept, solve_directly)
             : solve_directly(columns);
}

Solution solve(Design& design, const Model& model, const Vector& scales) {
  if (design.moments().n_samples == 0) throw NoData();
  Solution solution =
      solve_primal(design, Penalty(model.feature_prior), columns_for(model, {}, scales));
  rotate_back(
      model, scales, [&](ConstMatrixRef coef) { return shortest_equivalent(design, coef); },
      solution);
  return require_finite(std::move(solution));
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

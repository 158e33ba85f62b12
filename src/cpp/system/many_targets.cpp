#include "system/many_targets.hpp"

#include "data/subset.hpp"
#include "linalg/broad_product.hpp"
#include "runtime/memory.hpp"
#include "system/many_operator.hpp"
#include "system/plan.hpp"

namespace ridgekit {
namespace {

std::optional<ManyTargets> plan_wide(const DataRows& rows, const FeatureRows& features) {
  return plan_many_targets({.n_rows = features.n_features,
                            .n_features = rows.n_features,
                            .n_problems = rows.n_targets,
                            .is_penalised = features.free_features().empty(),
                            .type = rows.data().x.type,
                            .is_plain = true},
                           Form::dual);
}

}  // namespace

double unrefined_limit(const DataRows& rows) { return direct_limit_of_many(rows.data().x.type); }

bool suits_many_targets(const DataRows& rows, const FeatureRows& features,
                        const Problems& problems) {
  return are_plain(rows, problems) && plan_wide(rows, features) &&
         fits_in_memory(rows.n_features * (problems.size() + 1.5 * rows.n_rows));
}

Solution fit_many_targets(const DataRows& rows, const FeatureRows& features, bool fit_intercept,
                          const DualSolutions& solutions) {
  const Data& data = rows.data();
  const ManyTargets route = *plan_wide(rows, features);
  const Index p = rows.n_features, side = features.n_features;
  const Moments moments =
      fit_intercept || route.is_single
          ? summarise(DataRows(with_targets(data, 0, 0)), fit_intercept, Extent::none)
          : Moments();
  Matrix left = uninitialised(p, side);
  const double work = left.size() * (route.solves_rows * side + 32.0);
  for_each_strip(0, p, work, [&](Index first, Index count) {
    auto own = left.middleRows(first, count);
    if (Vector variances(count); features.read(first, own, variances.data()))
      own = variances.asDiagonal() * own;
    if (route.solves_rows) own = solutions.finish_rows(own);
  });
  const auto right = [&](Index first, Index count, Matrix& columns) -> ArrayView {
    columns = solutions.dual(first, count);
    if (!route.solves_rows) columns = solutions.finish(std::move(columns));
    return columns;
  };
  Solution solution = apply_operator({left, right, false, route.is_single}, rows, moments);
  solution.methods |= kDual;
  solution.n_samples = {std::ssize(features.samples())};
  return solution;
}

std::optional<Solution> fit_many_targets(const DataRows& rows, const FeatureRows& features,
                                         ReducedDual& system, const Problems& problems,
                                         bool fit_intercept) {
  const double shift = problems.shifts[0];
  if (!suits_many_targets(rows, features, problems) || system.is_negligible(shift) ||
      (problems.shifts.array() != shift).any())
    return {};
  const Factor* const factor = system.cholesky(shift);
  if (!factor || !(factor->condition(shift) <= unrefined_limit(rows))) return {};
  const auto dual = [&](Index first, Index count) {
    return features.reduce_targets(rows.data().y.block(0, first, rows.n_rows, count).to_matrix());
  };
  const auto solve = [&](Matrix columns) {
    factor->solve(Vector::Constant(columns.cols(), shift), columns);
    return columns;
  };
  const auto solve_rows = [&](Matrix own) { return transpose_of(solve(transpose_of(own))); };
  Solution solution = fit_many_targets(rows, features, fit_intercept, {dual, solve, solve_rows});
  solution.methods |= factor->method;
  return solution;
}

}  // namespace ridgekit

#include "system/design_factor.hpp"

#include "linalg/jacobi.hpp"
#include "system/dual.hpp"
#include "system/primal.hpp"
#include "system/solve.hpp"

namespace ridgekit {
namespace {

FactoredFit with_factor(Solution solution, Summary& summary, Ladder& ladder) {
  const Index rank = solution.rank.value_or(summary.moments().n_features);
  Matrix factor = GramRoot(summary, kVarianceLimit, &ladder).r;
  return {std::move(solution), std::move(factor), rank};
}

}  // namespace

FactoredFit solve_with_factor(const Data& data, const Model& model) {
  const DataRows rows(data);
  Plan route = plan_for(rows, model, Need::coefficients);
  route.rules.keeps_factors = true;
  if (route.form != Form::dual) {
    PrimalSystem system(Summary(rows, model.fit_intercept), Penalty(model.feature_prior),
                        route.rules);
    return with_factor(solve(system, model), system.summary(), system.ladder());
  }
  DualSystem system(rows, model.feature_prior, model.fit_intercept, route.rules);
  Solution solution = solve(system, model);
  auto& reduced = system.reduction(false).system;
  if (!reduced) return {std::move(solution), Matrix(), 0};
  return with_factor(std::move(solution), reduced->summary(), reduced->ladder());
}

Vector singular_values(Matrix factor) {
  nearly_orthogonalise_rows(factor, factor.cols(), kInfinity);
  orthogonalise_rows(factor, factor.cols());
  Vector values = factor.rowwise().norm();
  std::sort(values.data(), values.data() + values.size(), std::greater());
  return values;
}

}  // namespace ridgekit

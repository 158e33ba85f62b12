#include "kernel/exact.hpp"

#include "kernel/kernel_system.hpp"
#include "kernel/low_rank.hpp"
#include "system/solve.hpp"

namespace ridgekit {
namespace {

Solution unweighted(const KernelSystem& system, Solution solution) {
  solution.coef = system.roots.asDiagonal() * solution.coef;
  solution.intercept += system.mean;
  solution.n_samples = {system.n_samples};
  return require_finite(std::move(solution));
}

}  // namespace

Solution solve_kernel(const Data& data, const Model& model) {
  const Problems problems = problems_for(model, {}, Vector::Ones(1));
  KernelSystem system(data, model.fit_intercept, problems.shifts, Need::coefficients);
  const Matrix y = problems.from_targets(system.targets);
  auto solution = solve_by_low_rank(data.x, system, problems.shifts, y);
  if (!solution) solution = system.fit(y);
  rotate_back(model, *solution);
  return unweighted(system, std::move(*solution));
}

}  // namespace ridgekit

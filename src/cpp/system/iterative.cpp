#include "system/iterative.hpp"

#include "linalg/blocks.hpp"
#include "runtime/memory.hpp"
#include "system/gradient.hpp"

namespace ridgekit {
namespace {

// More columns than this no longer share a pass over X to much gain.
constexpr Index kMostBlockColumns = 32;
// The steps that an iteration always gets, and those that it gets when no factor fits in memory.
constexpr Index kLeastSteps = 2000, kStepsWithoutFactor = 20'000;

// As many steps as would take about as long as the factorisation that follows a failure.
Index affordable_steps(const SparseSystem& system) {
  const double n = system.roots.size(), p = system.squares.size(), side = std::min(n, p);
  if (!fits_in_memory(4 * side * side)) return kStepsWithoutFactor;
  const double step_cost = 100 * (system.sparse.x().by_rows().size() + n + p);
  return static_cast<Index>(std::clamp(side * side * side / step_cost, double(kLeastSteps), 1e6));
}

Solution to_solution(const SparseProblem& problem, const Iterate& found) {
  const Index k = problem.problems.size();
  Solution solution(0, k);
  solution.coef = found.coef.leftCols(k);
  const auto intercepts =
      intercepts_for(problem.system.summary.moments(), problem.problems, solution.coef);
  for (Index c = 0; c < k; ++c) solution.intercept[c] = intercepts[c].rounded();
  solution.is_rank_deficient.assign(k, found.is_rank_deficient);
  solution.methods = found.methods | (found.meets_promise ? 0u : kUnconverged);
  return solution;
}

}  // namespace

std::unique_ptr<System> IterativeSystem::direct(const DataRows& rows, const Vector& shifts,
                                                Need need) const {
  Job job = Job::of(rows, prior_, shifts, need);
  job.may_iterate = false;
  return System::of(rows, prior_, fit_intercept_, plan(job));
}

Solution IterativeSystem::fit(const DataRows& rows, const Problems& problems) {
  const double n = rows.n_rows, p = rows.n_features;
  require_memory(n * rows.n_targets + p * problems.size() +
                     6 * (n + p) * (1 + block_width(std::min(problems.size(), kMostBlockColumns))),
                 "the coefficients", "fit fewer targets at a time");
  const SparseSystem system(rows, prior_, fit_intercept_);
  const Index steps = affordable_steps(system);
  Solution solution(rows.n_features, problems.size());
  solution.n_samples = {system.summary.moments().n_samples};
  Indices unproven;
  const auto iterate = [&](std::span<const Index> part, Index spare_steps) {
    const SparseProblem problem(system, problems.subset(part));
    auto found = iterate_in_dual(problem, steps);
    if (!found) found = iterate_in_primal(problem, steps, spare_steps);
    if (found->meets_promise || spare_steps > 0)
      solution.put(to_solution(problem, *found), part);
    else
      unproven.insert(unproven.end(), part.begin(), part.end());
  };
  const auto for_each_block = [&](const Indices& chosen, Index spare_steps) {
    for (Indices group : group_by_shift(take_columns(problems.shifts, chosen))) {
      for (Index& c : group) c = chosen[c];
      const Index size = std::ssize(group),
                  width = ceil_div(size, ceil_div(size, kMostBlockColumns));
      for (Index first = 0; first < size; first += width)
        iterate(std::span(group).subspan(first, std::min(width, size - first)), spare_steps);
    }
  };
  for_each_block(index_range(problems.size()), steps == kStepsWithoutFactor ? steps : 0);
  if (unproven.empty()) return solution;
  try {
    const Problems left = problems.subset(unproven);
    solution.put(direct(rows, left.shifts, Need::coefficients)->fit(left), unproven);
  } catch (const OutOfMemory&) {
    for_each_block(unproven, steps);
  }
  return solution;
}

}  // namespace ridgekit

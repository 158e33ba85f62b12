#include "system/iterative.hpp"

#include "linalg/blocks.hpp"
#include "runtime/memory.hpp"
#include "system/gradient.hpp"
#include "system/iterate_penalised.hpp"
#include "system/sparse_plan.hpp"

namespace ridgekit {
namespace {

// More columns than this no longer share a pass over X to much gain.
constexpr Index kMostBlockColumns = 32;
// The steps that an iteration gets when no factor fits in memory, and the most that it ever gets.
constexpr Index kStepsWithoutFactor = 20'000, kMostSteps = 1'000'000;

// Cuts each group into blocks of about equal width.
std::vector<Indices> as_blocks(const std::vector<Indices>& groups, Index most_columns) {
  std::vector<Indices> blocks;
  for (const Indices& group : groups) {
    const Index size = std::ssize(group);
    if (size == 0) continue;
    const Index width = block_width(even_step(size, most_columns));
    for (Index first = 0; first < size; first += width)
      blocks.emplace_back(group.begin() + first, group.begin() + std::min(first + width, size));
  }
  return blocks;
}

Solution to_solution(const SparseProblem& problem, const Iterate& found) {
  const Index k = problem.problems.size();
  Solution solution(0, k);
  solution.coef = found.coef.leftCols(k);
  const Moments& moments = problem.system.summary.moments();
  // Only a mean that swamps its column needs more digits than the coefficients have.
  if (problem.system.sparse.origin.isZero(0)) {
    const Moments& targets = problem.system.sparse.of_targets;
    solution.intercept = problem.problems.from_targets(targets.mean().head(targets.n_targets)) -
                         weighted_row_sum(problem.system.sparse.offset, found.coef).head(k);
  } else {
    const auto intercepts = intercepts_for(moments, problem.problems, solution.coef);
    for (Index c = 0; c < k; ++c) solution.intercept[c] = intercepts[c].rounded();
  }
  solution.is_rank_deficient.assign(k, found.is_rank_deficient);
  solution.methods = found.methods | (found.meets_promise ? 0u : kUnconverged);
  return solution;
}

bool serves_for(const Plan& kept, const Plan& wanted) {
  return kept.form == wanted.form && kept.rules.gram_limit == wanted.rules.gram_limit &&
         (kept.rules.shares_shifts || !wanted.rules.shares_shifts);
}

// The iterations of one fit, each on the columns that the one before has left.
class IterativeFit {
 public:
  IterativeFit(const SparseSystem& system, const Problems& problems, const Job& job,
               bool has_fallback)
      : solution(job.n_features, problems.size()),
        system_(system),
        problems_(problems),
        job_(job),
        work_(plan(job).cost),
        has_factor_(has_fallback ||
                    fits_in_memory(4 * std::pow(std::min(job.n_rows, job.n_features), 2))) {
    solution.n_samples = {system.summary.moments().n_samples};
  }

  // These two return the columns whose accuracy they have not shown.
  Indices iterate_penalised() {
    PenalisedIteration iteration(system_, problems_.shifts);
    Indices left;
    std::vector<Indices> served(1);
    for (const Indices& group : group_by_shift(problems_.shifts)) {
      if (problems_.prior_mean.size()) served.emplace_back();
      Indices& into = iteration.serves(problems_.shifts[group[0]]) ? served.back() : left;
      into.insert(into.end(), group.begin(), group.end());
    }
    for (const Indices& block : as_blocks(served, PenalisedIteration::kMostColumns)) {
      if (!is_hopeless(block)) {
        const SparseProblem problem(system_, problems_.subset(block));
        Index steps_left = affordable_steps();
        if (accepts(problem, iteration.solve(problem, steps_left), block)) continue;
        if (steps_left <= 0 && has_factor_) hopeless_shift_ = problem.shift;
      }
      left.insert(left.end(), block.begin(), block.end());
    }
    return left;
  }

  // As the last resort, it keeps what it reaches and returns none.
  Indices iterate_with_probes(const Indices& chosen, bool is_last_resort) {
    if (chosen.empty()) return {};
    has_factor_ &= !is_last_resort;
    std::vector<Indices> groups = group_by_shift(take_columns(problems_.shifts, chosen));
    for (Indices& group : groups)
      for (Index& c : group) c = chosen[c];
    Indices left;
    for (const Indices& block : as_blocks(groups, kMostBlockColumns)) {
      if (!is_hopeless(block)) {
        const SparseProblem problem(system_, problems_.subset(block));
        const Index steps = affordable_steps();
        auto found = iterate_in_dual(problem, steps);
        if (!found) found = iterate_in_primal(problem, steps, has_factor_ ? 0 : steps);
        if (accepts(problem, *found, block, !has_factor_)) continue;
        hopeless_shift_ = std::max(hopeless_shift_, problem.shift);
      }
      left.insert(left.end(), block.begin(), block.end());
    }
    return left;
  }

  Solution solution;

 private:
  // As many as would, for all the blocks, take as long as the factorisation that follows a failure.
  Index affordable_steps() const {
    if (!has_factor_) return kStepsWithoutFactor;
    return Index(std::min<double>(work_ / step_cost(job_, problems_.size()), kMostSteps));
  }

  bool is_hopeless(const Indices& block) const {
    return has_factor_ && problems_.shifts[block.back()] <= hopeless_shift_;
  }

  bool accepts(const SparseProblem& problem, const Iterate& found, const Indices& block,
               bool takes_any = false) {
    if (!found.meets_promise && !takes_any) return false;
    solution.put(to_solution(problem, found), block);
    return true;
  }

  const SparseSystem& system_;
  const Problems& problems_;
  const Job job_;
  const double work_;
  bool has_factor_;
  double hopeless_shift_ = -1;  // up to which a factorisation will be needed anyway
};

}  // namespace

Vector IterativeSystem::leverages(double shift) {
  Job job = Job::of(rows_, prior_, Vector::Constant(1, shift), Need::variances);
  job.may_iterate = false;
  return System::of(rows_, prior_, fit_intercept_, plan(job))->leverages(shift);
}

Solution IterativeSystem::fall_back(const DataRows& rows, const Problems& problems) {
  const bool are_others = &rows != &rows_;
  Job job = Job::of(rows, prior_, problems.shifts, Need::coefficients);
  job.may_iterate = false;
  Plan route = plan(job);
  // A primal takes other targets only on rows without NaN.
  if (are_others && rows.data().omit_nan)
    return System::of(rows, prior_, fit_intercept_, route)->fit(problems);
  // Other targets come back to the same shifts, and the parts of a path do not.
  route.rules.keeps_factors = are_others;
  const std::lock_guard lock(mutex_);
  // One that throws is not kept, so the iteration gets its memory back.
  std::unique_ptr<System> system = std::move(fallback_);
  if (!system || !serves_for(fallback_route_, route)) {
    system.reset();
    system = System::of(rows_, prior_, fit_intercept_, fallback_route_ = route);
  }
  Solution solution = are_others ? system->fit(rows, problems) : system->fit(problems);
  fallback_ = std::move(system);
  return solution;
}

Solution IterativeSystem::fit(const DataRows& rows, const Problems& problems) {
  const double n = rows.n_rows, p = rows.n_features;
  require_memory(n * rows.n_targets + p * problems.size() +
                     6 * (n + p) * (1 + block_width(std::min(problems.size(), kMostBlockColumns))),
                 "the coefficients", "fit fewer targets at a time");
  const SparseSystem system(rows, prior_, fit_intercept_);
  const bool has_fallback = [&] {
    const std::lock_guard lock(mutex_);
    return bool(fallback_);
  }();
  IterativeFit fit(system, problems, Job::of(rows, prior_, problems.shifts, Need::coefficients),
                   has_fallback);
  const Indices unproven = fit.iterate_with_probes(fit.iterate_penalised(), false);
  if (unproven.empty()) return std::move(fit.solution);
  try {
    fit.solution.put(fall_back(rows, problems.subset(unproven)), unproven);
  } catch (const OutOfMemory&) {
    fit.iterate_with_probes(unproven, true);
  }
  return std::move(fit.solution);
}

}  // namespace ridgekit

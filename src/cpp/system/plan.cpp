#include "system/plan.hpp"

#include <atomic>

#include "system/coefficient_probes.hpp"
#include "system/sparse_plan.hpp"

namespace ridgekit {
namespace {

// However few the spare rows, a Gram matrix of this condition gives leverages as well as QR does.
constexpr double kLeastLeverageLimit = 1e3;

std::atomic<Index> forced_direct_side{-1};
std::atomic<Rounding> rounding_rule{Rounding::by_cost};

// What refinement from rounded rows must reach: a fiftieth of the promise, or a tenth for float32.
constexpr double kDoubleTolerance = 2e-12, kSingleTolerance = 1e-7;
// In multiply-adds for each value of X: rounding it, a pass over it, each of its bytes in that
// pass, and its products with each problem in a step.
constexpr double kRoundingCost = 10, kPassCost = 8, kByteCost = 1, kStepCost = 3;
// Rounded rows may have to be given up, so they must promise to save this share.
constexpr double kLeastSaving = 0.15;

// In multiply-adds: applying an entry of a prior's sparse root, and for each value of X the steps
// of one problem with a Woodbury factor.
constexpr double kRootEntryCost = 16, kWoodburyStepsCost = 16;

// Fewer targets are better refined.
constexpr Index kLeastManyProblems = 24;
// As far within the promise for float32 as a tenth of kDirectLimit is within that for float64.
constexpr double kSingleDirectLimit = 1e7;
// With fewer targets, or fewer rows in the dual, the passes around an operator take most of the
// time.
constexpr Index kLeastWideTargets = 96, kLeastWideRows = 32, kLeastTallTargets = 240;
// With fewer rows or features, an operator in float32 saves less than its probes cost.
constexpr Index kLeastSingleRows = 128, kLeastSingleFeatures = 64;
// Nearer to a square, the rounding of float32 sums is magnified too much.
constexpr Index kLeastSingleRowsPerFeature = 2;
// What float32 sums add, in multiply-adds for each value: of X, of X for their Gram matrix, and of
// Y.
constexpr double kTransposingCost = 60, kSingleGramCost = 55, kReadingCost = 25;
// A few targets foretell whether they will serve, so they need promise less than rounded rows.
constexpr double kLeastSingleSaving = 0.1;

// Costs as multiples of a Cholesky factorisation, side^3 / 6, as measured.
constexpr double kTridiagonalCost = 6.5, kEigenvectorCost = 6, kInverseCost = 1, kQrCost = 5;
// What eigenvectors add for each entry of the matrix, which outweighs that up to a side of 500.
constexpr double kEigenvectorEntryCost = 500;

// With this many features for each problem, QR costs as much as dozens of steps of refinement, so
// slower steps are worth a try.
constexpr Index kFeaturesForSlowRefinement = 256;
constexpr double kSlowRefinementLimit = 1e4 * kRefinementLimit;

// The condition up to which the dual's Gram matrix gives leave-one-out errors to nine digits.
constexpr double kDualLeverageLimit = 1e7;

// A kernel's eigenvectors cost as much as this many Cholesky factors, or as many with an inverse.
constexpr Index kKernelFactorsPerEigen = 16, kKernelInversesPerEigen = 4;
// With this many rows for each of its own, a low-rank factor takes half as long as a dense one.
constexpr Index kRowsPerRank = 8;
// Below this, a dense factor takes under a millisecond.
constexpr Index kLeastLowRankRows = 400;
// A float32 factor of a kernel saves more than its refinement costs from this many rows, and this
// many for each problem that it serves. It must reach a tenth of the promise.
constexpr Index kLeastRoundedKernel = 600, kRowsPerRefinedProblem = 100;
constexpr RoundedRules kRoundedKernelRules{1e-11, 10};

// Reflecting in one row for every so many features costs as much as a fit from the summary.
constexpr Index kFeaturesPerNewRow = 4;
// Each shift keeps its own p x p factor, so this bounds their memory.
constexpr Index kMostUpdatedShifts = 32;

double gram_limit(const Job& job, Form form) {
  if (!job.has_rows && job.need == Need::coefficients) return kDirectLimit;
  switch (job.need) {
    case Need::coefficients:
      return form == Form::primal && job.n_features >= kFeaturesForSlowRefinement * job.n_problems
                 ? kSlowRefinementLimit
                 : kRefinementLimit;
    case Need::variances:
      return job.has_rows ? kVarianceLimit : kDirectLimit;
    case Need::leverages:
      if (form == Form::dual) return kDualLeverageLimit;
      // Rounding in a leverage h reaches the error times h / (1 - h), which is about p / (n - p).
      // The spare rows share it out too, so the tallest designs bear the most.
      const double spare = double(job.n_rows - job.n_features) / job.n_features;
      return std::clamp(kVarianceLimit * spare * std::max(spare, 1.0), kLeastLeverageLimit,
                        kRefinementLimit);
  }
  return 0;
}

// What a tall X saves by float32 sums with Y, and by its Gram matrix in float32.
std::pair<double, double> single_savings(const Job& job) {
  const double n = job.n_rows, p = job.n_features, k = job.n_problems,
               n_probes = CoefficientProbes::count_for(job.n_features);
  const double of_gram = n * p * (p / 4 - n_probes - kSingleGramCost);
  return {n * (p * k / 2 - n_probes * (p + k) - kTransposingCost * p - kReadingCost * k),
          n >= kLeastSingleRowsPerFeature * p ? of_gram : 0};
}

// `rival` is what another route would save.
std::optional<RoundedRules> plan_rounding(const Job& job, const Plan& exact, double rival) {
  if (job.need != Need::coefficients || job.is_sparse || !job.has_rows || job.mixes_targets)
    return {};
  const bool is_single = job.type == ScalarType::float32;
  const double side = exact.form == Form::dual ? job.n_rows : job.n_features,
               values = double(job.n_rows) * job.n_features, gram = values * side / 2;
  const double n_passes = exact.rules.shares_shifts ? 1 : job.n_shifts;
  const double step =
      values * (n_passes * (kPassCost + kByteCost * (is_single ? 4 : 8)) +
                kStepCost * (job.n_problems < 4 ? job.n_problems : round_up(job.n_problems, 8))) +
      job.n_problems * side * side;
  // The dual needs one more, to turn the last correction into coefficients.
  const double n_steps = (is_single ? 2 : 2.2) + (exact.form == Form::dual ? 0.3 : 0);
  const double factors = exact.rules.shares_shifts ? 0 : job.n_shifts * side * side * side / 6;
  const double saving =
      factors / 2 + gram * (1 - 1 / packed_speed()) - values * kRoundingCost - n_steps * step;
  const RoundedRules rules{is_single ? kSingleTolerance : kDoubleTolerance,
                           rounding_rule == Rounding::always ? 20 : 1 + (gram + factors) / step};
  if (rounding_rule == Rounding::by_cost ? saving > std::max(kLeastSaving * exact.cost, rival)
                                         : rounding_rule == Rounding::always)
    return rules;
  return {};
}

Plan with_precision(const Job& job, Plan route) {
  if (job.is_plain && job.n_problems >= kLeastManyProblems)
    route.rules.direct_limit = direct_limit_of_many(job.type);
  if (job.n_shifts == 1) route.many = plan_many_targets(job, route.form);
  double rival = 0;
  if (route.many && (route.form == Form::dual || route.many->solves_rows)) return route;
  if (route.many) {
    const auto [of_sums, of_gram] = single_savings(job);
    rival = of_sums + route.many->has_single_gram * of_gram;
  }
  route.rounded = plan_rounding(job, route, rival);
  if (route.rounded) route.many.reset();
  return route;
}

Plan plan_in(const Job& job, Form form) {
  const double side = form == Form::dual ? job.n_rows : job.n_features,
               length = form == Form::dual ? job.n_features : job.n_rows;
  const double cholesky = side * side * side / 6, limit = gram_limit(job, form);
  const bool inverts = job.need != Need::coefficients;
  // Each inverse goes over the rows once more for their leverages; in the dual they are its
  // diagonal.
  const double pass = job.need == Need::leverages && form == Form::primal ? length * side * side
                                                                          : inverts * cholesky;
  const double each = cholesky * (1 + inverts * kInverseCost) + pass,
               shared = cholesky * (kTridiagonalCost + inverts * kEigenvectorCost) + pass;
  double factors = std::min(job.n_shifts * each, shared);
  // So near a square, a primal's condition passes its limit and each shift needs QR.
  if (job.need == Need::leverages && limit < kVarianceLimit / 4)
    factors = job.n_shifts * (each + kQrCost * cholesky);
  return {form,
          {limit, shared < job.n_shifts * each, inverts},
          length * side * side / 2 + factors + job.n_problems * side * (length + side)};
}

// It may have to be given up, so it must promise to halve the cost.
bool suits_woodbury(const Job& job, const Plan& primal) {
  const double n = job.n_rows, p = job.n_features;
  const double factor = n * (n * (p / 2 + n / 6) + kRootEntryCost * job.n_root_entries);
  return job.n_root_entries > 0 && job.need == Need::coefficients && job.has_rows &&
         job.n_shifts * factor + job.n_problems * kWoodburyStepsCost * n * p < primal.cost / 2;
}

// No rows stand behind a kernel to refine against, so Cholesky serves until it is singular.
Plan plan_for_kernel(const Job& job) {
  const Index n = job.n_rows;
  const bool inverts = job.need != Need::coefficients;
  const Index few = inverts ? kKernelInversesPerEigen : kKernelFactorsPerEigen;
  const bool shares = job.n_shifts > few && job.has_even_weights;
  const double factors = (shares ? few : job.n_shifts) * (1 + inverts * kInverseCost);
  const bool rounds = !inverts && !shares && job.is_penalised && job.has_even_weights &&
                      n >= kLeastRoundedKernel &&
                      n * job.n_shifts >= kRowsPerRefinedProblem * job.n_problems;
  return {Form::dual,
          {1 / rank_threshold(n, n), shares, job.need == Need::variances},
          double(n) * n * (factors * n / 6 + job.n_problems),
          !inverts && job.is_penalised && n >= kLeastLowRankRows ? n / kRowsPerRank : 0,
          rounds ? std::optional(kRoundedKernelRules) : std::nullopt};
}

// The cost of one split, by coefficients and through the primal's eigenvectors.
std::pair<double, double> split_costs(const Job& job, Index n_held_out) {
  const double n = job.n_rows, p = job.n_features, m = n_held_out, problems = job.n_problems;
  const Plan route = plan(job);
  // plan() counts the right sides of a primal for each problem, though the shifts share them.
  const double shared =
                   route.form == Form::primal ? problems * n * p * (1 - 1.0 / job.n_shifts) : 0,
               side = route.form == Form::primal ? p : n;
  const double by_coefficients = route.cost - shared + problems * p * std::min(m, p) +
                                 route.rules.shares_shifts * problems * side * side;
  if (route.form == Form::iterative || route.form == Form::eliminated)
    return {by_coefficients, kInfinity};
  return {by_coefficients, n * p * p / 2 + p * p * p / 6 * (kTridiagonalCost + kEigenvectorCost) +
                               kEigenvectorEntryCost * p * p +
                               problems / job.n_shifts * p * (n + p) +
                               (m > 2 * p ? 2 * p * problems : m * (p + problems)) * p};
}

Index count_distinct(const Vector& shifts) {
  return shifts.minCoeff() == shifts.maxCoeff() ? 1 : std::ssize(group_by_shift(shifts));
}

}  // namespace

Job Job::of(const DataRows& rows, const Semidefinite& prior, const Vector& shifts, Need need) {
  return {.n_rows = rows.n_rows,
          .n_features = rows.n_features,
          .n_problems = shifts.size(),
          .n_shifts = count_distinct(shifts),
          .need = need,
          .is_sparse = rows.data().x.is_sparse(),
          .has_diagonal_prior = prior.is_diagonal(),
          .is_penalised = shifts.minCoeff() > 0 && prior.rank() == prior.size(),
          .profile = profile_of(rows.data().x),
          .type = rows.data().x.type};
}

Job Job::of(const DataRows& rows, const Semidefinite& prior, const Problems& problems) {
  Job job = of(rows, prior, problems.shifts, Need::coefficients);
  job.mixes_targets = problems.rotation.size() > 0;
  if (prior.sparse_root()) job.n_root_entries = prior.sparse_root()->n_entries;
  job.is_plain = are_plain(rows, problems);
  return job;
}

Job Job::of(const Summary& summary, const Vector& shifts, Need need) {
  const Moments& moments = summary.moments();
  return {.n_rows = moments.n_samples,
          .n_features = moments.n_features,
          .n_problems = shifts.size(),
          .n_shifts = count_distinct(shifts),
          .need = need,
          .has_diagonal_prior = false,
          .has_rows = summary.source() != nullptr};
}

Job Job::of_kernel(Index n_rows, bool has_even_weights, const Vector& shifts, Need need) {
  return {.n_rows = n_rows,
          .n_features = n_rows,
          .n_problems = shifts.size(),
          .n_shifts = count_distinct(shifts),
          .need = need,
          .is_penalised = shifts.minCoeff() > 0,
          .is_kernel = true,
          .has_even_weights = has_even_weights};
}

Plan plan(const Job& job) {
  if (job.is_kernel) return plan_for_kernel(job);
  Plan best = plan_in(job, Form::primal);
  if (suits_woodbury(job, best)) {
    best.defers_gram = true;
    return best;
  }
  if (!job.has_diagonal_prior) return with_precision(job, best);
  // The dual of a tall problem is singular but for its shift.
  const bool is_wide = job.n_rows < job.n_features + 2 * (job.need == Need::leverages);
  if (is_wide || job.is_penalised)
    if (const Plan dual = plan_in(job, Form::dual); is_wide || dual.cost < best.cost) best = dual;
  return job.is_sparse ? plan_for_sparse(job, best, forced_direct_side) : with_precision(job, best);
}

bool are_plain(const DataRows& rows, const Problems& problems) {
  return !rows.data().x.lazy && !rows.data().omit_nan && rows.targets().empty() &&
         problems.targets.empty() && problems.rotation.size() == 0 &&
         problems.prior_mean.size() == 0;
}

std::optional<ManyTargets> plan_many_targets(const Job& job, Form form) {
  const Index n = job.n_rows, p = job.n_features, k = job.n_problems;
  if (!job.is_plain || job.need != Need::coefficients || k < kLeastManyProblems) return {};
  const bool is_single =
      job.type == ScalarType::float32 && n >= kLeastSingleRows && p >= kLeastSingleFeatures;
  // From half as many targets as rows, an operator takes little more room than the coefficients.
  if (form == Form::dual) {
    if (!job.is_penalised || n < kLeastWideRows || k < std::max(kLeastWideTargets, n / 2))
      return {};
    return ManyTargets{p < k, is_single, false};
  }
  if (n < p) return {};
  const bool needs_operator = is_single && n < kLeastSingleRowsPerFeature * p;
  if (k >= std::max(kLeastTallTargets, needs_operator ? 3 * n / 5 : n))
    return ManyTargets{true, is_single, false};
  const auto [of_sums, of_gram] = single_savings(job);
  if (!is_single || of_sums + std::max(of_gram, 0.0) < kLeastSingleSaving * plan_in(job, form).cost)
    return {};
  return ManyTargets{false, true, of_gram > 0};
}

double direct_limit_of_many(ScalarType type) {
  return type == ScalarType::float32 ? kSingleDirectLimit : kDirectLimit;
}

bool prefers_updating(Index n_features, Index n_shifts, Index n_new_rows) {
  return n_shifts <= kMostUpdatedShifts && n_new_rows <= ceil_div(n_features, kFeaturesPerNewRow);
}

bool pays_to_expand(const Job& training, Index n_held_out) {
  const auto [by_coefficients, expanded] = split_costs(training, n_held_out);
  return expanded < by_coefficients;
}

FoldRoute plan_folds(const Job& job, const Splitting& splitting) {
  Job whole = job;
  whole.need = Need::leverages;
  const Form form = plan(job).form;
  if (plan(whole).form != Form::dual || form == Form::iterative || form == Form::eliminated)
    return FoldRoute::apart;
  const Index m = splitting.n_held_out / splitting.n_splits;
  const auto cost_apart = [&](Index n_features) {
    Job training = job;
    training.n_rows = std::max<Index>(job.n_rows - m, 1);
    training.n_features = n_features;
    const auto [by_coefficients, expanded] = split_costs(training, m);
    return splitting.n_splits * std::min(by_coefficients, expanded);
  };
  const double n = job.n_rows, gram = n * n * job.n_features / 2, cholesky = n * n * n / 6;
  const double apart = cost_apart(job.n_features),
               narrow = job.is_sparse ? kInfinity : gram + cholesky + cost_apart(job.n_rows);
  const double factors = cholesky * std::min(job.n_shifts * (1 + kInverseCost),
                                             kTridiagonalCost + kEigenvectorCost),
               blocks = job.n_shifts * (n / 2 + m / 6.0) * m + job.n_problems * n;
  if (splitting.are_complements && job.is_penalised &&
      gram + factors + splitting.n_held_out * blocks < std::min(apart, narrow))
    return FoldRoute::whole_dual;
  return narrow < apart ? FoldRoute::row_space : FoldRoute::apart;
}

Rounding set_rounding(Rounding rule) { return rounding_rule.exchange(rule); }

Index set_largest_direct_side(Index side) { return forced_direct_side.exchange(side); }

}  // namespace ridgekit

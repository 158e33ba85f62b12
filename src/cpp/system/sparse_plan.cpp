#include "system/sparse_plan.hpp"

namespace ridgekit {
namespace {

// Fewer levels than this are not worth setting apart.
constexpr Index kLeastLevels = 16;
// The dual reflects its Gram matrix too, from both sides.
constexpr double kDualEntryCost = 200;

// A factorisation that takes under a millisecond or so is not worth replacing.
constexpr double kLeastIteratedCost = 1e8;
// Where the two compete, a factor takes this share longer than its multiply-adds would.
constexpr double kFactorSlack = 0.6;
// Past this side, its memory tells against a factorisation however many fits share it.
constexpr Index kLargestFactorisedSide = 8000;
// An iteration's preparation, as steps on one column, and the bounds on the steps that it takes.
constexpr double kPreparationSteps = 10, kLeastLikelySteps = 25, kMostLikelySteps = 150;
// Without a prior, probes must first bound the least eigenvalue, and corrections may follow.
constexpr double kUnpenalisedStepRatio = 2;
// An iteration that the cost did not choose still gets this many steps.
constexpr double kLeastForcedSteps = 2000;

double gram_cost(double n_pairs, double length, double side) {
  return std::min(kEntryCost * n_pairs, length * side * side) / 2 + kGramEntryCost * side * side;
}

double elimination_cost(const Job& job) {
  const SparseProfile& x = job.profile;
  const double levels = x.disjoint.size(), rest = job.n_features - levels + 1;
  const double per_level =
      std::min(rest, x.n_dense + 1 + std::sqrt(x.n_pairs * job.n_rows) / levels);
  const double factor = gram_cost(levels * per_level * per_level, levels, rest) +
                        rest * rest * rest / 6 * (job.need == Need::variances ? 2 : 1);
  return kEntryCost * x.n_pairs / 2 + job.n_shifts * factor +
         job.n_problems * (x.n_entries + rest * rest + 2 * levels * per_level);
}

// For random entries, each step gains the root of the ratio of the sides.
double iteration_cost(const Job& job) {
  const double gain = std::abs(std::log10(double(job.n_rows) / job.n_features)) / 2;
  const double steps = std::max(10 / std::max(gain, 10 / kMostLikelySteps), kLeastLikelySteps);
  const double of_steps = job.is_penalised
                              ? step_cost(job, job.n_problems)
                              : kUnpenalisedStepRatio * job.n_shifts *
                                    step_cost(job, ceil_div(job.n_problems, job.n_shifts));
  // Those steps are for ten digits, of which the bound on the error takes two.
  const double digits = 2 - std::log10(promised_error(job.n_rows, job.n_features));
  return kPreparationSteps * step_cost(job, 1) + digits / 10 * steps * of_steps;
}

}  // namespace

double promised_error(Index n_rows, Index n_features) {
  // Past this side no factor is quick enough to stand in, so the promise is the iteration's own.
  constexpr Index kLongSide = 3000;
  constexpr double kIteratedError = 1e-8, kDirectError = 1e-10;
  return std::min(n_rows, n_features) > kLongSide ? kIteratedError : kDirectError;
}

double entry_cost_of_block(Index n_columns) {
  return n_columns == 1 ? 0.75 * kEntryCost : kEntryCost / 6 * round_up(n_columns, 8);
}

double step_cost(const Job& job, Index n_columns) {
  return 2 * (job.profile.n_entries + 3.0 * (job.n_rows + job.n_features)) *
         entry_cost_of_block(n_columns);
}

Plan plan_for_sparse(const Job& job, Plan direct, Index largest_direct_side) {
  const SparseProfile& x = job.profile;
  const bool is_dual = direct.form == Form::dual;
  const double side = is_dual ? job.n_rows : job.n_features,
               length = is_dual ? job.n_features : job.n_rows;
  direct.cost += gram_cost(is_dual ? x.n_column_pairs : x.n_pairs, length, side) -
                 length * side * side / 2 + job.n_problems * (x.n_entries - length * side);
  direct.cost += is_dual * kDualEntryCost * side * side;
  // The posterior of a wide X keeps its own form.
  const bool may_eliminate =
      job.need == Need::coefficients || (job.need == Need::variances && !is_dual);
  if (may_eliminate && x.disjoint.size() >= kLeastLevels &&
      is_worth_sparse_gram(x.n_pairs, job.n_rows, job.n_features)) {
    if (const double cost = elimination_cost(job); cost < direct.cost) {
      direct.form = Form::eliminated;
      direct.cost = cost;
    }
  }
  if (!job.may_iterate || job.need != Need::coefficients) return direct;
  const double factorised =
      direct.form == Form::eliminated ? job.n_features - x.disjoint.size() + 1 : side;
  direct.cost += kFactorSlack * factorised * factorised * factorised / 6;
  if (factorised > (largest_direct_side < 0 ? kLargestFactorisedSide : largest_direct_side)) {
    direct.form = Form::iterative;
    direct.cost = std::max(direct.cost, kLeastForcedSteps * step_cost(job, 1) * job.n_problems);
  } else if (largest_direct_side < 0 &&
             direct.cost > std::max(iteration_cost(job), kLeastIteratedCost)) {
    direct.form = Form::iterative;
  }
  return direct;
}

}  // namespace ridgekit

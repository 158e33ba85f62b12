#include "system/sparse_plan.hpp"

namespace ridgekit {
namespace {

// Fewer levels than this are not worth setting apart.
constexpr Index kLeastLevels = 16;
// What each entry of a Gram matrix costs to clear, centre, copy and check, in multiply-adds.
constexpr double kGramEntryCost = 60;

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

}  // namespace

double step_cost(const Job& job, Index n_columns) {
  return 2 * (job.profile.n_entries + 3.0 * (job.n_rows + job.n_features)) *
         (kEntryCost + 2 * n_columns);
}

Plan plan_for_sparse(const Job& job, Plan direct, Index largest_direct_side) {
  if (largest_direct_side < 0) largest_direct_side = 3000;
  const SparseProfile& x = job.profile;
  const bool is_dual = direct.form == Form::dual;
  const double side = is_dual ? job.n_rows : job.n_features,
               length = is_dual ? job.n_features : job.n_rows;
  direct.cost += gram_cost(is_dual ? x.n_column_pairs : x.n_pairs, length, side) -
                 length * side * side / 2 + job.n_problems * (x.n_entries - length * side);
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
  const double least_side = direct.form == Form::eliminated ? job.n_features - x.disjoint.size() + 1
                                                            : std::min(job.n_rows, job.n_features);
  if (job.may_iterate && job.need == Need::coefficients && least_side > largest_direct_side)
    direct.form = Form::iterative;
  return direct;
}

}  // namespace ridgekit

#include "system/own_rows.hpp"

#include <mutex>

#include "linalg/product.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "system/own_batch.hpp"
#include "system/solve.hpp"

namespace ridgekit {
namespace {

// With this many groups for each thread, they split the groups and not each group's work.
constexpr Index kLeastGroupsPerThread = 4;
constexpr Index kSampledEntries = 1024;

// The share of the rows that a downdate reads, on average over a sample of the targets.
double downdated_share(const Data& data) {
  if (data.weights.cols > 1) return kInfinity;
  const Index n = data.n_samples(), k = data.n_targets();
  const Index n_targets = std::min<Index>(k, 16),
              n_rows = std::min(ceil_div(n, 8), kSampledEntries / n_targets);
  double total = 0;
  for (Index t = 0; t < n_targets; ++t) {
    Index missing = 0;
    for (Index i = 0; i < n_rows; ++i)
      missing += std::isnan(data.y(i * n / n_rows, t * k / n_targets));
    total += std::min(missing, n_rows - missing);
  }
  return total / (n_rows * n_targets);
}

class OwnRowsFit {
 public:
  OwnRowsFit(const Data& data, const Model& model, const Vector& scales)
      : solution(data.n_features(), scales.size() * data.n_targets()),
        data_(data),
        model_(model),
        scales_(scales),
        job_(Job::of(DataRows(data), model.feature_prior, model.rotation.shifts.head(1),
                     Need::coefficients)) {
    solution.n_samples.resize(data.n_targets());
  }

  // Removes the groups that it has fitted.
  void fit_together(std::vector<Indices>& groups) {
    if (data_.x.lazy || scales_.size() > 1 || scales_[0] != 1) return;
    const Vector& shifts = model_.rotation.shifts;
    const auto others = std::ranges::stable_partition(groups, [&](const Indices& group) {
      return std::ranges::all_of(group, [&](Index t) { return shifts[t] == shifts[group[0]]; });
    });
    const std::span<Indices> members(groups.begin(), others.begin());
    const Index n_groups = std::ssize(members);
    const OwnPlan route = plan_for_groups(n_groups, downdated_share(data_));
    const Index width = route.batch_size;
    if (route.route == OwnRoute::apart ||
        !fits_in_memory((2.0 * width * route.n_batch_threads + 2) * route.side * route.side))
      return;
    const auto form = route.route == OwnRoute::dual ? OwnForm::dual(data_, model_)
                                                    : OwnForm::primal(data_, model_, route.route);
    if (!form) return;
    parallel_for(ceil_div(n_groups, width), route.n_batch_threads, [&](Index b) {
      const auto own = members.subspan(b * width, std::min(width, n_groups - b * width));
      OwnBatch batch(form->rows, model_, own);
      form->fit(batch);
      take(form->rows, batch, own);
    });
    std::erase(groups, Indices());
  }

  void fit_apart(const std::vector<Indices>& groups) {
    const Index n_groups = std::ssize(groups);
    const OwnPlan route = plan_for_groups(n_groups);
    const bool splits = n_groups >= kLeastGroupsPerThread * route.n_threads &&
                        fits_in_memory(route.n_threads * 4 * route.side * route.side);
    parallel_for(n_groups, splits ? route.n_threads : 1, [&](Index g) {
      const Indices& group = groups[g];
      const Solution part =
          solve_problems(DataRows(data_, group), model_.feature_prior,
                         problems_for(model_, group, scales_), model_.fit_intercept);
      const std::lock_guard lock(mutex_);
      solution.put(part, path_columns(group, scales_.size(), data_.n_targets()));
      for (const Index t : group) solution.n_samples[t] = part.n_samples[0];
    });
  }

  Solution solution;

 private:
  OwnPlan plan_for_groups(Index n_groups, double share = kInfinity) const {
    return plan_own_rows({job_, n_groups, model_.fit_intercept, share});
  }

  // Empties the groups that the batch has served. The others' columns are overwritten later.
  void take(const CommonRows& rows, OwnBatch& batch, std::span<Indices> members) {
    Solution& part = batch.solution;
    if (rows.is_centred) part.intercept += batch.targets.origin - product(rows.origin, part.coef);
    const Indices& columns = batch.targets.columns;
    put_columns(part.coef, columns, solution.coef);
    put_columns(part.intercept, columns, solution.intercept);
    const Vector sums = column_sums(part.coef) + part.intercept;
    unsigned methods = 0;
    for (size_t g = 0; g < members.size(); ++g) {
      const OwnBatch::Group& group = batch.groups[g];
      if (!group.is_served || !sums.segment(group.start, group.size).allFinite()) continue;
      for (const Index t : members[g])
        solution.n_samples[t] = Index(batch.totals.counts[group.start]);
      members[g].clear();
      methods = part.methods;
    }
    const std::lock_guard lock(mutex_);
    solution.methods |= methods;
  }

  const Data& data_;
  const Model& model_;
  const Vector& scales_;
  const Job job_;  // of one group
  std::mutex mutex_;
};

}  // namespace

Solution solve_on_own_rows(const Data& data, const Model& model, const Vector& scales,
                           std::vector<Indices> groups) {
  // Neighbouring targets are then read together.
  std::ranges::sort(groups, {}, [](const Indices& group) { return group[0]; });
  OwnRowsFit fit(data, model, scales);
  fit.fit_together(groups);
  fit.fit_apart(groups);
  return require_finite(std::move(fit.solution));
}

}  // namespace ridgekit

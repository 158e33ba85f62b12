#include "system/own_rows.hpp"

#include <mutex>

#include "linalg/product.hpp"
#include "linalg/tile.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "system/own_batch.hpp"
#include "system/solve.hpp"

namespace ridgekit {
namespace {

// A batch's weights and targets stay in cache, and its factors, in doubles, within a few dozen MB.
constexpr Index kMostBatchGroups = 144;
constexpr double kMostBatchFactors = 4e6;
// With this many groups for each thread, they split the groups and not each group's work.
constexpr Index kLeastGroupsPerThread = 4;
constexpr Index kLeastRowsPerThread = 1024;
// What a group costs however small it is, in multiply-adds.
constexpr double kGroupOverhead = 3e4;

class OwnRowsFit {
 public:
  OwnRowsFit(const Data& data, const Model& model, const Vector& scales)
      : solution(data.n_features(), scales.size() * data.n_targets()),
        data_(data),
        model_(model),
        scales_(scales),
        route_(plan(Job::of(DataRows(data), model.feature_prior, model.rotation.shifts.head(1),
                            Need::coefficients))),
        side_(route_.form == Form::primal ? data.n_features() : data.n_samples()) {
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
    const Index n_groups = std::ssize(members), n_threads = threads_for_groups(n_groups);
    const Index most =
        std::clamp<Index>(Index(kMostBatchFactors / (side_ * side_)), 1, kMostBatchGroups);
    if (n_groups < 2 || !fits_in_memory((2.0 * most * n_threads + 2) * side_ * side_)) return;
    const auto form = route_.form == Form::primal ? OwnForm::primal(data_, model_, n_groups)
                                                  : OwnForm::dual(data_, model_);
    if (!form) return;
    // Narrow batches waste lanes, so the threads split the rows instead where there are enough.
    const Index least_width =
        std::min(most, data_.n_samples() < n_threads * kLeastRowsPerThread ? kTileCols : most);
    const Index n_sharing = n_groups >= n_threads * least_width ? n_threads : 1;
    Index width = ceil_div(n_groups, round_up(ceil_div(n_groups, most), n_sharing));
    if (width > kTileCols) width = round_up(width, kLanesOf<float>);
    parallel_for(ceil_div(n_groups, width), n_sharing, [&](Index b) {
      const auto own = members.subspan(b * width, std::min(width, n_groups - b * width));
      OwnBatch batch(form->rows, model_, own);
      form->fit(batch);
      take(form->rows, batch, own);
    });
    std::erase(groups, Indices());
  }

  void fit_apart(const std::vector<Indices>& groups) {
    const Index n_groups = std::ssize(groups), n_threads = threads_for_groups(n_groups);
    const double each = route_.form == Form::iterative ? 0 : 4.0 * side_ * side_;
    const bool splits =
        n_groups >= kLeastGroupsPerThread * n_threads && fits_in_memory(n_threads * each);
    parallel_for(n_groups, splits ? n_threads : 1, [&](Index g) {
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
  Index threads_for_groups(Index n_groups) const {
    return threads_for(n_groups * (route_.cost + kGroupOverhead));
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
  const Plan route_;  // of one group
  const double side_;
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

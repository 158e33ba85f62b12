#include "system/own_batch.hpp"

#include "factor/refinement.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

// What refinement reaches with sums in float64.
constexpr double kSharedTolerance = 1e-12;

Indices joined(std::span<const Indices> members) {
  Indices all;
  for (const Indices& group : members) all.insert(all.end(), group.begin(), group.end());
  return all;
}

}  // namespace

OwnBatch::OwnBatch(const CommonRows& rows, const Model& model, std::span<const Indices> members)
    : targets(rows, joined(members)), totals(targets.size()), solution(rows.cols, targets.size()) {
  Index start = 0;
  for (const Indices& group : members) {
    groups.push_back({start, std::ssize(group), model.rotation.shifts[group[0]]});
    start += std::ssize(group);
  }
  if (model.prior_mean.size()) prior_mean = take_columns(model.prior_mean, targets.columns);
  solution.methods = kCholesky;
}

bool OwnBatch::is_in_range(const Group& group) const {
  for (Index c = group.start; c < group.start + group.size; ++c)
    if (!totals.is_in_range(c) || (targets.origin[c] != 0 && !totals.is_near_mean(c))) return false;
  return true;
}

void OwnBatch::for_each_group(double work, FunctionRef<void(Index, Group&)> task) {
  parallel_for(std::ssize(groups), threads_for(work), [&](Index g) { task(g, groups[g]); });
}

void OwnBatch::refine_together(FunctionRef<Vector()> propose, FunctionRef<void()> accept) {
  double contraction = 0;
  for (const Group& group : groups)
    if (group.factor) contraction = std::max(contraction, group.contraction);
  if (contraction == 0) return;
  solution.methods |= kRefinement;
  const auto largest_step = [&] {
    const Vector steps = propose();
    double largest = 0;
    for (Group& group : groups) {
      if (!group.factor) continue;
      const double step = steps.segment(group.start, group.size).maxCoeff<Eigen::PropagateNaN>();
      group.is_served = step * std::max(step, group.contraction) <= kSharedTolerance;
      if (step < 1) largest = std::max(largest, step);
    }
    return largest;
  };
  // One group's step may have grown while those of the others, which count as served, are sound.
  if (refine(contraction, kSharedTolerance, largest_step, [&](bool) { accept(); }).has_diverged)
    accept();
}

}  // namespace ridgekit

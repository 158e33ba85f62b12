#include "system/own_plan.hpp"

#include "linalg/tile.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

// Past this side the sums of the pairs leave the cache.
constexpr Index kMostPairedSide = 320;
// From this side on, float32 saves more than its two or three steps of refinement cost.
constexpr Index kLeastNarrowSide = 56;
// A batch's weights and targets stay in cache, and its factors, in doubles, within a few dozen MB.
constexpr Index kMostBatchGroups = 144;
constexpr double kMostBatchFactors = 4e6;
constexpr Index kLeastRowsPerThread = 1024;
// What a group costs however small it is, in multiply-adds.
constexpr double kGroupOverhead = 3e4;

// Costs are for one row, in multiply-adds at the rate of a large product, as measured.
OwnRoute primal_route(const OwnJob& job) {
  constexpr double kReadCost = 24, kRowCost = 200, kScanCost = 40, kSystemCost = 1e5;
  const Index n_groups = job.n_groups;
  const double side = job.each.n_features + job.fit_intercept, n_pairs = side * (side + 1) / 2;
  const double gram = 1.2 * n_pairs + kReadCost * side + kRowCost;
  const double apart = n_groups * (gram + kSystemCost / job.each.n_rows);
  const bool is_narrow = side >= kLeastNarrowSide;
  const double by_pairs =
      side > kMostPairedSide
          ? kInfinity
          : n_pairs * (std::max<Index>(simd::padded(n_groups), 16) + 8) / (1 + is_narrow);
  const double by_downdates =
      gram + n_groups * (kScanCost + job.downdated_share * (gram + kRowCost));
  if (apart < std::min(by_pairs, by_downdates)) return OwnRoute::apart;
  if (by_downdates < by_pairs) return OwnRoute::downdates;
  return is_narrow ? OwnRoute::narrow_pairs : OwnRoute::pairs;
}

}  // namespace

OwnPlan plan_own_rows(const OwnJob& job) {
  const Plan each = plan(job.each);
  const Index n_groups = job.n_groups, n_rows = job.each.n_rows;
  const bool is_primal = each.form == Form::primal;
  OwnPlan own{OwnRoute::apart,
              double(each.form == Form::iterative ? 0
                     : is_primal                  ? job.each.n_features
                                                  : n_rows),
              threads_for(n_groups * (each.cost + kGroupOverhead))};
  if (n_groups < 2 || job.each.is_sparse) return own;
  own.route = is_primal ? primal_route(job) : OwnRoute::dual;
  const Index most =
      Index(std::clamp<double>(kMostBatchFactors / (own.side * own.side), 1, kMostBatchGroups));
  // Narrow batches waste lanes, so the threads split the rows instead where there are enough.
  const Index least =
      std::min(most, n_rows < own.n_threads * kLeastRowsPerThread ? kTileCols : most);
  if (n_groups >= own.n_threads * least) own.n_batch_threads = own.n_threads;
  own.batch_size = ceil_div(n_groups, round_up(ceil_div(n_groups, most), own.n_batch_threads));
  if (own.batch_size > kTileCols) own.batch_size = round_up(own.batch_size, kLanesOf<float>);
  return own;
}

}  // namespace ridgekit

// The model of one problem in each SIMD lane, for a block of the targets.
#pragma once

#include "batch/lane_factor.hpp"
#include "batch/members.hpp"

namespace ridgekit {

// What a lane solver is asked: lane i holds problems[i], and the targets from `first_target` on.
struct LaneJob {
  std::span<const Index> problems;
  Index first_target = 0;
  // If not null, a flag for each of those targets whose results will be replaced.
  const char* is_skipped = nullptr;
  // If not null, memory of which the solver fetches what is left.
  Lookahead* upcoming = nullptr;

  bool wants_any(const Indices& columns) const {
    return !is_skipped || std::ranges::any_of(columns, [&](Index c) { return !is_skipped[c]; });
  }
};

class LaneModel {
 public:
  // Whether lanes serve this model at all.
  static bool serves(const MemberSolver& members);
  // How many targets to take at a time. Blocks repeat the work on X, but stay in the cache.
  static Index block_size(const MemberSolver& members, Index wanted);

  // `members` must outlive this. Only separate targets can be taken fewer at a time than all.
  LaneModel(const MemberSolver& members, Index n_targets);

  // Returns the lanes whose own values are surely allowed.
  LaneMask load(const LaneJob& job) {
    if (job.first_target != first_target_) select(job.first_target);
    return stacked_.is_shared() ? kAllLanes : load_own(job);
  }

  // An entry of a feature prior that may be full.
  simd::Vec prior(Index i, Index j) const {
    return stacked_.prior_precision.step ? own_prior_[i * p + j] : simd::splat(shared_prior_(i, j));
  }
  bool is_rotated() const { return shared.rotation.back.size() > 0; }

  const Index p, k;
  const Model shared;  // of the first problem, with alpha 1 if each has its own
  const bool has_diagonal_prior, has_mean;
  std::vector<Indices> groups;  // of columns that share a shift
  LaneVector shifts, noise_variances;
  LaneVector mean;            // p x k
  LaneVector diagonal;        // of the feature prior
  LaneMask is_diagonal;       // where that is all of it
  bool has_new_mean = false;  // set whenever that prior or the mean changes

 private:
  void select(Index first_target);
  LaneMask load_own(const LaneJob& job);
  void load_diagonal(const Stack& stack, const LaneJob& job, LaneVector& into) const;
  LaneMask load_shifts(const LaneJob& job);
  LaneMask load_prior(const LaneJob& job);

  const StackedModel& stacked_;
  const Matrix shared_prior_;
  const Vector shared_variances_;
  Index first_target_ = -1;
  LaneVector own_prior_, alphas_, ties_;
  LaneFactor<simd::Vec> check_;
};

}  // namespace ridgekit

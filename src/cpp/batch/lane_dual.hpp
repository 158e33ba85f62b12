// Solves one wide problem in each SIMD lane, from the products of its rows with each other.
#pragma once

#include "batch/lane_results.hpp"
#include "batch/lane_rows.hpp"

namespace ridgekit {

// With Z the centred, weighted rows and M the inverse of Lambda, w = w0 + M Z' a, where
// (Z M Z' + shift) a is what w0 leaves of y. Without a shift M is the identity, which gives the
// minimiser nearest w0.
class LaneDual {
 public:
  // Whether it serves this model, for problems with fewer rows than features.
  static bool serves(const MemberSolver& members);

  // `members` must outlive this.
  LaneDual(const MemberSolver& members, Index n_targets);

  // `chunk` holds all the rows, and is overwritten. Writes the results, and returns a bit for each
  // lane whose results cannot be trusted.
  unsigned solve(LaneChunk& chunk, const LaneJob& job);

 private:
  using Vec = simd::Vec;

  LaneMask centre(LaneChunk& chunk);
  void find_metric(Vec shift);
  void factorise(LaneChunk& chunk, const Indices& columns, Vec shift);
  void find_coefficients(const LaneChunk& chunk, const Indices& columns);
  void note_variances(const LaneChunk& chunk, const Indices& columns, Vec shift);

  const MemberSolver& members_;
  LaneModel model_;
  LaneResults results_;
  LaneFactor<Vec> factor_;
  LaneMask is_safe_{};
  Vec total_{}, n_samples_{};
  // The eigenvalue that stands in for the zero which centring leaves in Z M Z'.
  Vec filling_{};
  LaneVector mean_, squares_;  // of [x, y], with the squares about the mean
  LaneVector roots_, metric_, scaled_, solutions_, line_;
};

}  // namespace ridgekit

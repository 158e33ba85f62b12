// L D L' of one small symmetric matrix in each SIMD lane, with right sides.
#pragma once

#include "batch/lane_numbers.hpp"
#include "summary/moments.hpp"

namespace ridgekit {

// For bounds that lie well above the condition.
inline constexpr double kLaneLimit = 10 * kDirectLimit;

// The caller fills each row(i) from the diagonal on. Then, row by row, it calls reduce(i) and sets
// pivots[i] and scales[i]. A pivot of zero leaves the column out.
template <class Number>
class LaneFactor {
 public:
  void start(Index side, Index n_right_sides) {
    side_ = side;
    width_ = side + n_right_sides;
    is_deficient = LaneMask{};
    if (std::ssize(work_) < side * width_ || std::ssize(pivots) < side) grow();
  }

  // Once reduced, it holds L before the diagonal and D L' from it on.
  Number* row(Index i) { return &work_[i * width_]; }
  const Number* row(Index i) const { return &work_[i * width_]; }

  // Returns the entry of D.
  RIDGEKIT_INLINE Number reduce(Index i) {
    Number *const work = work_.data(), *const own = row(i);
    const bool is_in_panel = !kIsWide<Number> && i >= kFirstPanel && (i | (kPanel - 1)) < side_;
    const Index first = is_in_panel ? i / kPanel * kPanel : 0;
    if (is_in_panel && i == first) reduce_panel(i);
    for (Index s = first; s < i; ++s) own[s] = work[s * width_ + i] * pivots[s];
    subtract_rows(own + first, work + first * width_ + i, width_, i - first, width_ - i, own + i);
    return own[i];
  }

  // Replaces the right sides by the solutions.
  void substitute();
  const Number& solution(Index i, Index c) const { return row(i)[side_ + c]; }

  // Row i of the inverse of L, once row i is reduced and the earlier ones are inverted.
  Number* invert_row(Index i);
  const Number* inverse_row(Index i) const { return &inverse_[i * side_]; }
  // Adds the share of such a row, whose pivot is set, to `spreads`.
  void add_spreads(Index i);
  // Both for all rows.
  void invert();
  // Of the inverse, scaled.
  simd::Vec trace() const;

  // Whether the scaled condition is within `limit`. Only the lanes in `asked` get a full answer,
  // which does not depend on their neighbours.
  LaneMask is_conditioned(double limit, LaneMask asked, bool is_inverted);

  std::vector<Number> pivots;  // the inverse of D
  LaneVector scales;           // of the rounding of each diagonal entry
  LaneVector spreads;          // the diagonal of the whole inverse
  // A caller that leaves columns out notes where: for each column, and for any.
  std::vector<LaneMask> is_dropped;
  LaneMask is_deficient{};

 private:
  // A large matrix leaves the first cache, so several rows share each reading of the earlier ones.
  static constexpr int kPanel = simd::kRegisters == 32 ? 4 : 2, kFirstPanel = 8;

  void grow();
  // Subtracts all earlier rows from those of the panel that starts here.
  void reduce_panel(Index first);
  simd::Vec bound_condition();
  simd::Vec estimate_condition();

  Index side_ = 0, width_ = 0;
  std::vector<Number> work_, inverse_;
  LaneVector column_;
};

}  // namespace ridgekit

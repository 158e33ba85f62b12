// Solves the normal equations of one small problem in each SIMD lane.
#pragma once

#include "batch/lane_sandwich.hpp"
#include "batch/lane_sums.hpp"

namespace ridgekit {

// Under forgetting, squares that have decayed below this count as zero. Their own squares, which
// the covariance needs, would underflow.
inline constexpr double kFadedSquare = 1e-130;

template <class Number>
struct LaneMoments {
  Number* sums;  // in a SumsLayout, and overwritten
  simd::Vec n_samples;
  // If so, row 0 holds the total weight and then the mean less the origin.
  bool is_about_mean = false;
  // Under forgetting, the same about their own mean with the decay squared, for standard errors.
  const Number* twice_decayed = nullptr;
};

// In doubles it serves well-conditioned problems, apart from constant columns. In double-doubles it
// also serves ill-conditioned ones, and finds the rank.
template <class Number>
class LaneSolver {
 public:
  // `members` must outlive this.
  LaneSolver(const MemberSolver& members, Index n_targets);

  // Writes the results, and returns a bit for each lane whose results cannot be trusted. Robust
  // errors need `rows`.
  unsigned solve(const LaneMoments<Number>& moments, const LaneJob& job, LaneRows* rows = nullptr);

  // For sums that decay. `may_fade` has a flag for each column of [X, Y], or is empty for none:
  // whether squares below kFadedSquare can only have got there by decay.
  void expect_decay(std::vector<char> may_fade);

  const SumsLayout layout;

 private:
  using Vec = simd::Vec;

  static constexpr int kLinesPerStep = 6;

  Number* row(Index i) const { return moments_.sums + i * layout.stride; }
  Vec origin(Index j) const { return rounded(row(layout.origin_row())[j]); }
  Vec mean(Index j) const { return origin(j) + rounded(offset_[j]); }
  Vec count() const { return rounded(row(layout.squares_row())[0]); }
  LaneMask may_fade(Index j) const {
    return !may_fade_.empty() && may_fade_[j - 1] ? kAllLanes : LaneMask{};
  }

  // Keeps the memory busy between the passes over rows.
  RIDGEKIT_INLINE void fetch_ahead() const {
    if (!upcoming_) return;
    Lookahead::Cursor cursor = upcoming_->cursor;
    for (int line = 0; line < kLinesPerStep; ++line) cursor.fetch();
    upcoming_->cursor = cursor;
  }

  void find_pull();
  LaneMask is_constant(Index j) const;
  LaneMask centre();
  void eliminate(const Indices& columns, Vec shift);
  LaneMask is_dependent(Index i, Vec pivot, Vec shift);
  void check_accuracy(Vec shift);
  void shorten(const Indices& columns);
  Vec penalty_share() const;
  void note_variances(const Indices& columns, Vec shift, LaneRows* rows);
  Vec classical_variances(Vec shift);
  Vec decayed_variances(Vec shift);
  void robust_variances(const Indices& columns, LaneRows* rows);
  void mark_undetermined(const Indices& columns);
  void find_squares();

  const MemberSolver& members_;
  LaneModel model_;
  LaneResults results_;
  LaneFactor<Number> factor_;
  std::optional<LaneSandwich> sandwich_;
  double least_square_ = kLeastSquare;
  std::vector<char> may_fade_;

  LaneMoments<Number> moments_{};
  Lookahead* upcoming_ = nullptr;
  LaneMask is_safe_{}, is_deficient_{};
  std::vector<LaneMask> is_dropped_;  // for each feature, at the current shift
  std::vector<Number> coef_, pull_;   // p x k; the pull is Lambda W0
  std::vector<Number> offset_, spare_, square_;
  // For each column, its squares as they were summed and about zero. For each estimate, its
  // variance at the current shift.
  LaneVector summed_, raw_, variances_;
};

}  // namespace ridgekit

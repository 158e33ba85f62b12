// Solves the normal equations of one small problem in each SIMD lane.
#pragma once

#include "batch/lane_variances.hpp"

namespace ridgekit {

// In doubles it serves well-conditioned problems, apart from constant columns. In double-doubles it
// also serves ill-conditioned ones, and finds the rank.
template <class Number>
class LaneSolver {
 public:
  // `members` must outlive this.
  LaneSolver(const MemberSolver& members, Index n_targets);
  LaneSolver(const LaneSolver&) = delete;

  // Writes the results, and returns a bit for each lane whose results cannot be trusted. Robust
  // errors need `rows`.
  unsigned solve(const LaneMoments<Number>& moments, const LaneJob& job, LaneRows* rows = nullptr);

  // See LaneGram.
  void expect_decay(std::vector<char> may_fade) { gram_.expect_decay(std::move(may_fade)); }

  const SumsLayout layout;

 private:
  using Vec = simd::Vec;

  static constexpr int kLinesPerStep = 6;

  // Keeps the memory busy between the passes over rows.
  RIDGEKIT_INLINE void fetch_ahead() const {
    if (!upcoming_) return;
    Lookahead::Cursor cursor = upcoming_->cursor;
    for (int line = 0; line < kLinesPerStep; ++line) cursor.fetch();
    upcoming_->cursor = cursor;
  }

  void weigh_prior_mean();
  void eliminate(const Indices& columns, Vec shift);
  LaneMask is_dependent(Index i, Vec pivot, Vec shift);
  void check_accuracy(Vec shift);
  void shorten(const Indices& columns, Vec shift);

  const MemberSolver& members_;
  LaneModel model_;
  LaneResults results_;
  LaneGram<Number> gram_;
  LaneFactor<Number> factor_;
  std::optional<LaneVariances<Number>> variances_;

  Lookahead* upcoming_ = nullptr;
  LaneMask is_safe_{};
  std::vector<Number> coef_, weighted_mean_;  // p x k; the second is Lambda W0
  std::vector<Number> spare_, square_;
};

}  // namespace ridgekit

// The variances and sums of squares of the fits that a LaneSolver finds.
#pragma once

#include "batch/lane_gram.hpp"
#include "batch/lane_sandwich.hpp"

namespace ridgekit {

template <class Number>
class LaneVariances {
 public:
  // All must outlive this. `coef` is p x k.
  LaneVariances(const MemberSolver& members, const LaneModel& model, const LaneGram<Number>& gram,
                const LaneFactor<Number>& factor, const std::vector<Number>& coef,
                LaneResults& results);

  // For the columns of one shift, once its factor is inverted. Robust errors need `rows`. Returns
  // the lanes of `is_safe` that remain so.
  LaneMask find(const Indices& columns, simd::Vec shift, LaneRows* rows, LaneMask is_safe);
  // The residual and the total sums of squares. Returns the lanes in which they can be trusted.
  LaneMask find_squares();

 private:
  using Vec = simd::Vec;

  Vec penalty_share() const;
  Vec classical_variances(Vec shift);
  Vec decayed_variances(Vec shift);
  void robust_variances(const Indices& columns, LaneRows* rows);
  void mark_undetermined(const Indices& columns);

  const LaneModel& model_;
  const LaneGram<Number>& gram_;
  const LaneFactor<Number>& factor_;
  const std::vector<Number>& coef_;
  LaneResults& results_;
  std::optional<LaneSandwich> sandwich_;
  LaneMask is_safe_{};
  std::vector<Number> spare_, square_;
  LaneVector variances_;  // of each estimate, at the current shift
};

}  // namespace ridgekit

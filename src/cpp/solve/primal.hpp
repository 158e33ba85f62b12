// The p x p system.
#pragma once

#include "solve/system.hpp"

namespace ridgekit {

class PrimalSystem final : public System {
 public:
  // The design's rows and the penalty's matrices must outlive this. Throws NoData if there are
  // none.
  PrimalSystem(Design design, const Penalty& penalty, const Ladder::Rules& rules);
  // With the plan for these shifts.
  PrimalSystem(Design&& design, const Penalty& penalty, const Vector& shifts, Need need)
      : PrimalSystem(plan(Job::of(design, shifts, need)).rules, std::move(design), penalty) {}

  Solution fit(const Columns& columns) override { return fit_on(design_, columns); }
  Solution fit(const DataRows& rows, const Columns& columns) override;
  // `targets` is design() itself, or comes from summarise_targets().
  Solution fit_on(const Design& targets, const Columns& columns);
  Vector leverages(double shift) override;
  Solution shortest_equivalent(ConstMatrixRef coef) override;

  std::vector<Inverse> inverses(const Vector& shifts) { return ladder_.inverses(shifts); }
  std::vector<Inverse> shared_inverse(const Vector& shifts, double limit) {
    return ladder_.shared_inverse(shifts, limit);
  }
  Design& design() { return design_; }

 private:
  PrimalSystem(const Ladder::Rules& rules, Design&& design, const Penalty& penalty)
      : PrimalSystem(std::move(design), penalty, rules) {}

  Design design_;
  const Penalty penalty_;
  Ladder ladder_;
};

}  // namespace ridgekit

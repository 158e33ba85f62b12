// The p x p system.
#pragma once

#include "system/system.hpp"

namespace ridgekit {

class PrimalSystem : public System {
 public:
  // The summary's rows and the penalty's matrices must outlive this. Throws NoData if there are
  // none. A rounded summary needs its rules.
  PrimalSystem(Summary summary, const Penalty& penalty, const Ladder::Rules& rules,
               const std::optional<RoundedRules>& rounded = {});
  // With the plan for these shifts.
  PrimalSystem(Summary&& summary, const Penalty& penalty, const Vector& shifts, Need need)
      : PrimalSystem(plan(Job::of(summary, shifts, need)).rules, std::move(summary), penalty) {}

  Solution fit(const Problems& problems) override { return fit_on(summary_, problems); }
  Solution fit(const DataRows& rows, const Problems& problems) override;
  // `targets` is summary() itself, or comes from summarise_targets().
  Solution fit_on(Summary& targets, const Problems& problems);
  Vector leverages(double shift) override;
  Solution shortest_equivalent(ConstMatrixRef coef) override;

  Ladder& ladder() { return ladder_; }
  std::vector<Inverse> inverses(const Vector& shifts) { return ladder_.inverses(shifts); }
  std::vector<Inverse> shared_inverse(const Vector& shifts, double limit) {
    return ladder_.shared_inverse(shifts, limit);
  }
  // Never a rounded one.
  Summary& summary() {
    ladder_.make_exact();
    return summary_;
  }

 protected:
  // With factors that do not come from the summary.
  PrimalSystem(Summary summary, const Penalty& penalty, const Ladder::Rules& rules,
               std::unique_ptr<Rungs> rungs);

 private:
  PrimalSystem(const Ladder::Rules& rules, Summary&& summary, const Penalty& penalty)
      : PrimalSystem(std::move(summary), penalty, rules) {}

  // Whether these problems should pass over a QR factor that has not reflected their targets.
  bool needs_reflection(const Factor& factor, const Summary& targets,
                        const Problems& problems) const;

  Summary summary_;
  const Penalty penalty_;
  Ladder ladder_;
  RoundedRules guide_{};  // for the factors of a provisional summary
};

}  // namespace ridgekit

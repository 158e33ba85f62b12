// The n x n system, for more features than samples and a diagonal prior precision.
#pragma once

#include "data/shifted_rows.hpp"
#include "system/reduced_dual.hpp"
#include "system/system.hpp"

namespace ridgekit {

class DualSystem final : public System {
 public:
  DualSystem(const DataRows& rows, const Semidefinite& prior, bool fit_intercept,
             const Ladder::Rules& rules, const std::optional<RoundedRules>& rounded = {});

  Solution fit(const Problems& problems) override { return fit(rows_, problems); }
  Solution fit(const DataRows& rows, const Problems& problems) override;
  Vector leverages(double shift) override;
  Solution shortest_equivalent(ConstMatrixRef coef) override {
    return shortest_by_refit(rows_, fit_intercept_, coef);
  }

  struct Reduction {
    const FeatureRows features;
    std::optional<ReducedDual> system;  // empty if the unpenalised part fits every row
  };
  // Without a shift the prior plays no part, and the shortest solution is the Euclidean one. Throws
  // NoData if no row has a weight. The first call may bring the moments of its features.
  Reduction& reduction(bool is_shifted, std::optional<Moments> known = {});
  bool has_reduction() const { return reductions_[0] || reductions_[1]; }
  // For another job on the same X.
  void set_rules(const Ladder::Rules& rules);
  // Uses the reductions of a system on the same X, weights and prior, which takes this one's rules
  // and must outlive it.
  void borrow(DualSystem& lender);

 private:
  Solution fit_reduced(const DataRows& rows, const Problems& problems, Reduction& reduction) const;

  const DataRows& rows_;
  const Semidefinite &prior_, identity_;
  bool fit_intercept_;
  Ladder::Rules rules_;
  std::optional<RoundedRules> rounded_;
  std::unique_ptr<Reduction> reductions_[2];
  DualSystem* lender_ = nullptr;
};

// Whether the prior mean predicts values so far beyond Y that subtracting them would cost digits.
bool prior_mean_swamps(const Data& data, const Matrix& prior_mean);

// The targets of these columns. With an intercept, X and Y are taken about a point among their
// rows.
class AnchoredTargets {
 public:
  // `features` must outlive this.
  AnchoredTargets(const DataRows& rows, const FeatureRows& features, const Problems& problems,
                  bool fit_intercept);

  Vector x_origin, y_origin;
  ArrayView x;
  Matrix y;

 private:
  ShiftedRows shifted_;
};

}  // namespace ridgekit

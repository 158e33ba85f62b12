// Exact leave-one-row-out cross-validation.
#pragma once

#include "select/dual_form.hpp"
#include "select/validator.hpp"
#include "system/primal.hpp"

namespace ridgekit {

// Adds the error of each safe row to sums on all the rows.
void leave_each_out(const DualForm& form, HeldOut& sums);

// Its one split holds out every row in turn. Each error has a closed form, and the rows for which
// that would lose digits are refitted.
class LeaveOneOut final : public Validator {
 public:
  LeaveOneOut(const Data& data, Model model, Vector scales, bool is_coupled, SharedDual* shared);

  void hold_out(Index, HeldOut& sums) override;
  Solution refit(const Model& model) override;

 private:
  // Each returns the rows that it leaves.
  Indices by_primal(HeldOut& sums);
  Indices by_dual(HeldOut& sums);

  void predict_dropped_rows(HeldOut& sums);
  void refit_from_rows(const Indices& left, HeldOut& sums) const;
  void refit_from_moments(const Indices& left, HeldOut& sums);
  bool leave_out_among(const Indices& left, Summary others, HeldOut& sums) const;

  const DataRows rows_;
  Vector weights_;
  std::optional<PrimalSystem> primal_;
  std::optional<Expansion> expansion_;  // of the primal
  bool needs_coefficients_ = true;
  std::optional<DualSystem> dual_;
  std::optional<DualForm> dual_form_;
};

}  // namespace ridgekit

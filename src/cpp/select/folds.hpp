// Cross-validation over given splits.
#pragma once

#include "select/dual_form.hpp"
#include "select/training.hpp"
#include "system/row_space.hpp"

namespace ridgekit {

class Folds final : public Validator {
 public:
  // The splits and `shared`, which may be null, must outlive this.
  Folds(const Data& data, Model model, Vector scales, bool is_coupled,
        const std::vector<Split>& splits, SharedDual* shared);

  void hold_out(Index split, HeldOut& sums) override;
  Solution refit(const Model& model) override;
  Solution path(Index split, Range scales) override;

 private:
  // Chooses the route, and does the work that all splits share.
  void prepare(bool needs_coefficients);
  bool leaves_out_its_test_rows(const Split& split) const;
  // Returns the scales that the dual of all the rows does not serve.
  Indices by_dual(const Split& split, HeldOut& sums) const;
  Training& training(Index split);

  const std::vector<Split>& splits_;
  SharedDual* const shared_;
  const DataRows rows_;
  bool is_prepared_ = false;
  std::optional<DualSystem> dual_;
  std::optional<DualForm> dual_form_;
  std::optional<RowSpace> narrow_;
  std::optional<Grid> narrow_grid_;
  std::optional<BlockMoments> blocks_;
  std::optional<Training> training_;  // the latest
  Index trained_split_ = -1;
};

}  // namespace ridgekit

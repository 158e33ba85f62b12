#pragma once

#include "data/subset.hpp"
#include "select/block_moments.hpp"
#include "system/system.hpp"

namespace ridgekit {

// The fits to the training rows of one split, and their errors on its test rows.
class Training {
 public:
  // The arguments must outlive this. `blocks` may be null. Throws NoData if no row has a weight.
  Training(const Data& data, const Grid& grid, const Split& split, const BlockMoments* blocks);

  Solution path(Range scales);
  void hold_out(Range scales, HeldOut& sums);

 private:
  bool is_expanded(Index scale) const { return expansion_ && expansion_->serves(scale); }
  // Each takes scales that are all expanded, or none.
  void score_by_rows(Range scales, HeldOut& sums);
  void score_by_moments(Range scales, HeldOut& sums);

  const Grid& grid_;
  const Split split_;
  const BlockMoments* blocks_;
  const Subset train_, test_;
  const DataRows train_rows_, test_rows_;
  std::unique_ptr<System> system_;
  const Moments* moments_ = nullptr;  // of a primal system
  std::optional<Expansion> expansion_;
};

}  // namespace ridgekit

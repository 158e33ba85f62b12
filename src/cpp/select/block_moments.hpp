// Splits that are made of a few blocks of rows, as K folds are, need each block summarised once.
#pragma once

#include "select/validator.hpp"

namespace ridgekit {

class BlockMoments {
 public:
  // Empty if the splits cut the rows into too many blocks, or if a set repeats a row.
  static std::optional<BlockMoments> of(const Data& data, const std::vector<Split>& splits,
                                        bool centre);

  // `rows` is a set of one of the splits, or all the rows. It is not empty.
  Moments of(std::span<const Index> rows) const;

 private:
  Indices block_at_;  // for the first row of each block
  std::vector<Moments> moments_;
};

}  // namespace ridgekit

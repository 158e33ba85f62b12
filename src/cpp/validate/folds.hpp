// Cross-validation over given splits.
#pragma once

#include "solve/model.hpp"
#include "validate/held_out.hpp"

namespace ridgekit {

struct Split {
  std::span<const Index> train, test;
};

// The held-out sums of each split, for each scale of the prior. Where the splits are made of a few
// blocks of rows, as K folds are, each block is summarised once.
std::vector<HeldOut> validate_splits(const Data& data, const Model& model, const Vector& scales,
                                     const std::vector<Split>& splits);

}  // namespace ridgekit

// The errors of held-out rows.
#pragma once

#include "gram/data.hpp"
#include "solve/columns.hpp"

namespace ridgekit {

// Sums over held-out rows. Column s k + t of `squares` is target t at scale s.
struct HeldOut {
  HeldOut(Index n_scales, Index n_targets);

  // Takes errors for the rows from `first` on. An entry counts unless it is NaN at some scale.
  void add(const Data& data, Index first, ConstMatrixRef errors);
  void add(const HeldOut& other);
  // Takes over the sums of a group of targets.
  void put(const HeldOut& part, const Indices& targets);

  void note(const Solution& path) {
    is_fitted = true;
    is_rank_deficient |= path.any_rank_deficient();
    methods |= path.methods;
  }

  Vector squares, weights;
  unsigned methods = 0;
  bool is_fitted = false;  // whether some target had training rows
  bool is_rank_deficient = false;
};

// Y less its prediction by each fit of a path, for `count` rows from `first`.
Matrix prediction_errors(const Data& data, Index first, Index count, const Solution& path);

// The sums of those errors over all rows.
HeldOut score(const Data& data, const Solution& path);

}  // namespace ridgekit

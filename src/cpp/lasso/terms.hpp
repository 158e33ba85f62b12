// What the lasso's two methods share: the terms that are not smooth, and the account of their work.
#pragma once

#include "runtime/matrix.hpp"

namespace ridgekit {

// Adds l1 |w - mean| to the loss for each coefficient w, and may keep w at or above zero.
struct Kinks {
  Vector l1, mean;
  bool is_positive;
};

struct Stopping {
  double tolerance;  // on the relative error of each coefficient
  Index max_sweeps;
  // Descent gives up once it expects more coefficients than this to be active.
  Index most_active = std::numeric_limits<Index>::max();
};

struct Progress {
  Index sweeps = 0;
  double gap = 0;  // bounds how far the objective is above its minimum
  bool is_converged = false;
  bool is_outgrown = false;  // whether it gave up for `most_active`
  // Whether the prior is too faint to tell apart columns that the rank rule counts as dependent.
  bool is_rank_deficient = false;
};

}  // namespace ridgekit

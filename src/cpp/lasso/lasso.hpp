// The model with a Laplace prior as well: L + the sum of l1[j] |W - W0|(j, t).
#pragma once

#include "data/data.hpp"
#include "lasso/terms.hpp"
#include "model/model.hpp"
#include "model/problems.hpp"

namespace ridgekit {

struct LassoArguments {
  Vector l1;      // for each feature
  Vector scales;  // of l1 and alpha together, for each fit of a path
  Matrix start;   // W to start from, or empty
  bool is_positive;
  Stopping stopping;
};

// Fit s has columns s k to s k + k - 1, and starts from the one before it.
struct LassoPath {
  Solution solution;
  Vector sweeps, gaps;  // for each column
};

LassoPath solve_lasso(const Data& data, const Model& model, const LassoArguments& arguments);

}  // namespace ridgekit

// The model with a Laplace prior as well: L + the sum of l1[j] |W - W0|(j, t).
#pragma once

#include "data/data.hpp"
#include "lasso/terms.hpp"
#include "model/model.hpp"
#include "model/problems.hpp"
#include "summary/moments.hpp"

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

// Whether the whole Gram matrix costs less than working on the residuals, for so many fits.
bool prefers_whole_gram(const Data& data, Index n_fits);

// `known` may be the moments of the data with their products, for targets that share their rows.
LassoPath solve_lasso(const Data& data, const Model& model, const LassoArguments& arguments,
                      const Moments* known = nullptr);

}  // namespace ridgekit

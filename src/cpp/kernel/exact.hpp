// Kernel ridge with the function-norm penalty. In each function, data.x is the symmetric kernel.
#pragma once

#include "data/data.hpp"
#include "model/model.hpp"
#include "model/problems.hpp"

namespace ridgekit {

// The coefficients (K + shift M^-1)^-1 (y - intercept), with a row for each sample.
Solution solve_kernel(const Data& data, const Model& model);

struct KernelSearch {
  // For each alpha, the weighted sum of squared leave-one-out errors, averaged over the targets.
  Vector squares;
  // At the first of the best alphas, from the search's own factor. Empty if no error is finite.
  std::optional<Solution> fit{};
};

// Every alpha is positive.
KernelSearch search_kernel(const Data& data, bool fit_intercept, const Vector& alphas);

}  // namespace ridgekit

// Kernel ridge with the function-norm penalty. data.x is the symmetric kernel.
#pragma once

#include "data/data.hpp"
#include "model/model.hpp"
#include "model/problems.hpp"

namespace ridgekit {

// The coefficients (K + shift M^-1)^-1 (y - intercept), with a row for each sample.
Solution solve_kernel(const Data& data, const Model& model);

}  // namespace ridgekit

// Fits of many targets in the primal, on a factor of X alone: by the operator from Y to the
// coefficients, or by float32 sums, which float64 probes of the normal equations check.
#pragma once

#include "system/plan.hpp"

namespace ridgekit {

// For a plan with `many`. A factor that needs refinement gets it, as in any other fit.
Solution fit_many_tall(const Plan& route, const DataRows& rows, const Semidefinite& prior,
                       const Problems& problems, bool fit_intercept);

}  // namespace ridgekit

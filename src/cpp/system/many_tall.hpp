// Fits of many targets to a tall X. For float32 X they come from float32 sums. Too many to refine,
// they are checked by float64 probes of the normal equations on X itself, and those in doubt are
// fitted again. Otherwise, more targets than rows share the operator from Y to the coefficients.
#pragma once

#include "system/plan.hpp"

namespace ridgekit {

// Empty if that would not pay, or if the condition leaves it little hope.
std::optional<Solution> fit_many_tall(const Plan& route, const DataRows& rows,
                                      const Semidefinite& prior, const Problems& problems,
                                      bool fit_intercept);

}  // namespace ridgekit

// An active-set method in the manner of Lawson and Hanson, for what descent cannot show. It works
// on a triangular factor of a working set, and iterative refinement corrects it from the rows.
#pragma once

#include "lasso/exact_loss.hpp"
#include "lasso/terms.hpp"

namespace ridgekit {

// Takes `coef` from a feasible point to the minimiser. Each pass over the rows counts as a sweep.
// If the factor does not fit in memory, it leaves `progress` unconverged.
void finish_by_active_set(const ExactLoss& loss, const Kinks& kinks, Index max_sweeps, Vector& coef,
                          Progress& progress);

}  // namespace ridgekit

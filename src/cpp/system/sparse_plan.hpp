// The part of the plan that only a sparse X has.
#pragma once

#include "system/plan.hpp"

namespace ridgekit {

// The cheapest of `direct`, which was costed as if X were dense, elimination and iteration.
// Unless it is negative, `largest_direct_side` decides on iteration in place of the cost.
Plan plan_for_sparse(const Job& job, Plan direct, Index largest_direct_side);

// The multiply-adds of one step of an iteration on this many columns at once.
double step_cost(const Job& job, Index n_columns);

}  // namespace ridgekit

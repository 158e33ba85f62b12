// The part of the plan that only a sparse X has.
#pragma once

#include "system/plan.hpp"

namespace ridgekit {

// What each entry of a Gram matrix costs to clear, centre, copy and check, in multiply-adds.
inline constexpr double kGramEntryCost = 60;

// The error that an iteration must show: a factorisation's, unless both sides are long.
double promised_error(Index n_rows, Index n_features);

// The cheapest of `direct`, which was costed as if X were dense, elimination and iteration. The
// cost of an iteration is the most that it may spend: that of the factorisation which follows a
// failure. Unless it is negative, `largest_direct_side` decides on iteration in place of the cost.
Plan plan_for_sparse(const Job& job, Plan direct, Index largest_direct_side);

// In multiply-adds: an entry's product with this many columns, and a step of an iteration on them.
double entry_cost_of_block(Index n_columns);
double step_cost(const Job& job, Index n_columns);

}  // namespace ridgekit

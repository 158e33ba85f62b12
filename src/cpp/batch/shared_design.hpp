// A batch whose problems share X and its weights is one problem with many targets.
#pragma once

#include "batch/stacked.hpp"

namespace ridgekit {

// Returns false if the batch is not of that kind, if lanes are quicker, or for bad input, which the
// other routes report with its problem.
bool solve_on_shared_design(const StackedData& data, const MemberSolver& members);

}  // namespace ridgekit

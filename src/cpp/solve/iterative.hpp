// Conjugate gradients, for a sparse X that is too large in both directions to factorise.
#pragma once

#include "gram/data_rows.hpp"
#include "linalg/semidefinite.hpp"
#include "solve/columns.hpp"

namespace ridgekit {

bool needs_iteration(const DataRows& rows);

// Each column to a relative residual of 1e-10, or else with kUnconverged. Only plain cases of rank
// deficiency are noticed. Empty if no row has a weight.
Solution solve_iteratively(const DataRows& rows, const Semidefinite& prior, const Columns& columns,
                           bool fit_intercept);

}  // namespace ridgekit

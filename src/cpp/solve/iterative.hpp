// Conjugate gradients, for a sparse X that is too large in both directions to factorise at once.
// They stop on a bound on the coefficients' error, never on a residual alone.
#pragma once

#include "gram/data_rows.hpp"
#include "solve/sparse_system.hpp"

namespace ridgekit {

bool needs_iteration(const DataRows& rows, const Semidefinite& prior);

// Sets the side up to which sparse X is factorised, and returns the previous one. For tests.
Index set_largest_direct_side(Index side);

// Columns whose accuracy the iteration cannot show go to `solve_directly`. If that has no room,
// they keep what the iteration reached, with kUnconverged. Throws NoData if no row has a weight.
Solution solve_iteratively(const DataRows& rows, const Semidefinite& prior, const Columns& columns,
                           bool fit_intercept,
                           FunctionRef<Solution(const Columns&)> solve_directly);

// Empty unless the problem is wide, suits the dual and is solved within the promise.
std::optional<Iterate> iterate_in_dual(const SparseProblem& problem, Index steps_left);

// If the spectrum is still unknown after `steps_left`, it makes a guess in `spare_steps` more.
Iterate iterate_in_primal(const SparseProblem& problem, Index steps_left, Index spare_steps);

}  // namespace ridgekit

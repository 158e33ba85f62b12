// Kernels that are of low rank to near rounding level, as smooth ones in few dimensions are.
#pragma once

#include "runtime/array_view.hpp"

namespace ridgekit {

// Solves (S + shifts[c] I) x = column c for S = sqrt(M) K sqrt(M), with a pivoted Cholesky factor
// and refinement against K itself. Gives up early, leaving `columns` alone, if the rank is high.
bool solve_by_low_rank(const ArrayView& kernel, const Vector& roots, const Vector& shifts,
                       MatrixRef columns);

// From the kernel matrix of some centres, those that span all the others, and the most that they
// leave of another's kernel with itself.
std::pair<Indices, double> spanning_centres(const ArrayView& kernel);

}  // namespace ridgekit

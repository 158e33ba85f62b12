// Kernels that are of low rank to near rounding level, as smooth ones in few dimensions are.
#pragma once

#include "kernel/kernel_system.hpp"

namespace ridgekit {

// Solves the system for column c of y at shifts[c], by a pivoted Cholesky factor and refinement
// against K itself. Empty unless its plan allows that, and as soon as the rank proves too high.
std::optional<Solution> solve_by_low_rank(const ArrayView& kernel, const KernelSystem& system,
                                          const Vector& shifts, const Matrix& y);

// From the kernel matrix of some centres, those that span all the others, and the most that they
// leave of another's kernel with itself.
std::pair<Indices, double> spanning_centres(const ArrayView& kernel);

}  // namespace ridgekit

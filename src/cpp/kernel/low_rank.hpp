// Kernels that are of low rank to near rounding level, as smooth ones in few dimensions are.
#pragma once

#include "runtime/array_view.hpp"

namespace ridgekit {

struct LowRankFit {
  Matrix coef;
  Vector intercepts;
};

// Solves (S + shifts[c] I) x + b u = column c of y for S = sqrt(M) K sqrt(M) and u = sqrt(M) 1,
// with u'x = 0 if there is an intercept b. It uses a pivoted Cholesky factor and refinement against
// K itself, and gives up early if the rank is high.
std::optional<LowRankFit> solve_by_low_rank(const ArrayView& kernel, const Vector& roots,
                                            const Vector& shifts, const Matrix& y,
                                            bool fit_intercept);

// From the kernel matrix of some centres, those that span all the others, and the most that they
// leave of another's kernel with itself.
std::pair<Indices, double> spanning_centres(const ArrayView& kernel);

}  // namespace ridgekit

#pragma once

#include "linalg/triangular.hpp"

namespace ridgekit {

// Overwrites the upper triangle of a symmetric A with R such that R'R = A, in p^3 / 6
// multiply-adds. The lower triangle is ignored and left unspecified. False if A is not positive
// definite.
[[nodiscard]] bool cholesky(MatrixRef a);
// The same in float32, for an A that has been scaled to a diagonal near 1.
[[nodiscard]] bool cholesky(FloatMatrixRef a);

// The largest absolute row sum of a symmetric A with its rows and columns divided by `scales`, from
// its upper triangle; at least 1.
double scaled_norm(ConstMatrixRef a, const Vector& scales);

// Factorises as cholesky() does, and returns an estimate of the condition of A with its rows and
// columns divided by `scales`; infinity if it is not positive definite. Values below `harmless` may
// be overestimates.
[[nodiscard]] double cholesky_with_condition(MatrixRef a, const Vector& scales, double harmless);

// Rows C, as many as the rank, with C'C = A for a full symmetric A whose diagonal is at most about
// 1. Pivots on the largest remaining diagonal entry and stops when that is at most `tolerance`.
Matrix pivoted_cholesky(ConstMatrixRef a, double tolerance);

void zero_below_diagonal(MatrixRef matrix);

}  // namespace ridgekit

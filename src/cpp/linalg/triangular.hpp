// Solves with an upper triangular R. Nothing below its diagonal is read.
#pragma once

#include "runtime/function_ref.hpp"
#include "runtime/matrix.hpp"

namespace ridgekit {

// Each overwrites `columns` with the solution, in p^2 / 2 multiply-adds a column.
void solve_upper(ConstMatrixRef r, MatrixRef columns);             // R x = b
void solve_upper_transposed(ConstMatrixRef r, MatrixRef columns);  // R' x = b
void solve_factored(ConstMatrixRef r, MatrixRef columns);          // R' R x = b

// The same in float32, for an R whose diagonal is near 1. Each of the float64 `columns` may have
// any scale.
using FloatMatrixRef = Eigen::Ref<MatrixOf<float>>;
using ConstFloatMatrixRef = Eigen::Ref<const MatrixOf<float>>;
void solve_float_transposed(ConstFloatMatrixRef r, FloatMatrixRef columns);
void solve_factored(ConstFloatMatrixRef r, MatrixRef columns);

// The lower triangular inverse of R', with zeros above the diagonal, in p^3 / 6 multiply-adds.
Matrix inverse_transposed(ConstMatrixRef r);

// The 2-norm of D (R'R)^-1 D for D = diag(scales): one over the least squared singular value of R
// with its columns divided by `scales`. Infinity if R is singular. A cheap upper bound is returned
// where it is below `harmless`, and otherwise an estimate by inverse iteration.
double scaled_inverse_norm(ConstMatrixRef r, const Vector& scales, double harmless);
// The estimate for any symmetric matrix of side p, by a function that solves with it in place.
double inverse_norm(Index p, FunctionRef<void(MatrixRef)> solve);
// The estimate for a float32 R, with D = I.
double inverse_norm(ConstFloatMatrixRef r);

}  // namespace ridgekit

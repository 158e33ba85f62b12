// Factors of S + shift I, where S = sqrt(M) K sqrt(M).
#pragma once

#include "runtime/array_view.hpp"
#include "runtime/function_ref.hpp"
#include "solve/columns.hpp"

namespace ridgekit {

// The inverse is F' diag(variances(shift)) F, from a Cholesky factor or from eigenvectors. It is
// the pseudo-inverse where the matrix is singular.
struct KernelFactor {
  void apply(MatrixRef columns) const;             // F
  void apply_transposed(MatrixRef columns) const;  // F'
  // A column for each shift.
  Matrix variances(const Vector& shifts) const;
  // An eigenvalue of the shifted matrix counts as zero up to this size.
  double rounding() const;
  // The diagonal of the inverse, for each column of variances.
  Matrix inverse_diagonals(const Matrix& variances) const;

  Method method;
  Matrix matrix;  // R, or eigenvectors in columns
  Vector eigenvalues{};
  bool includes_shift = false;  // in the eigenvalues, so that they serve only one
};

void require_kernel_memory(Index n, double n_matrices);

// Calls use(factor, columns) until every shift is served. Eigenvectors serve more than `few_shifts`
// distinct ones, and any for which the matrix is not positive definite. `roots` is sqrt(M).
void for_each_kernel_factor(const ArrayView& kernel, const Vector& roots, const Vector& shifts,
                            size_t few_shifts,
                            FunctionRef<void(const KernelFactor&, const Indices&)> use);

}  // namespace ridgekit

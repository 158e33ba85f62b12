// The smooth part of the lasso's objective, from the original rows and as accurately as the direct
// solvers see it.
#pragma once

#include "model/penalty.hpp"
#include "summary/summary.hpp"

namespace ridgekit {

// The loss of some of a summary's targets, for their coefficients flattened by rows. Its Hessian is
// twice Q = A (Kronecker) G + shift * Lambda (Kronecker) H.
struct ExactLoss {
  // Minus half the gradient at high + low, from double-double sums.
  Vector minus_gradient(const Vector& high, const Vector& low, const Vector& prior_mean) const;
  // An upper triangular R with R'R = Q at these coefficients: by Cholesky where refinement can make
  // up for that, and otherwise by QR.
  Matrix factor(const Indices& chosen) const;

  // The square roots of Q's diagonal, and the norm of the targets, on the scale of their rounding.
  Vector column_norms() const;
  double target_norm() const;
  // The most by which centring has shrunk an entry of Q's diagonal below that scale.
  double cancellation() const;

  Penalty penalty() const { return Penalty(feature_prior, target_prior); }

  // If its moments have no products, its source must be DataRows.
  Summary& summary;
  Indices targets;
  const Matrix& noise_root;  // F with F'F = G
  const Semidefinite& feature_prior;
  const Semidefinite* target_prior;  // null for 1
  double shift;
};

}  // namespace ridgekit

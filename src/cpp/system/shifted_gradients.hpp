// Preconditioned conjugate gradients on a block whose columns may differ in their shifts.
#pragma once

#include "data/run_products.hpp"
#include "linalg/krylov.hpp"

namespace ridgekit {

// K = (the Gram matrix of `runs` about `mean`) + H diag(heavy_variances) H' + shift
// diag(penalties).
struct ShiftedMatrix {
  // The least share of the shift in the diagonal. No eigenvalue lies below it once K is
  // preconditioned.
  double least_eigenvalue(double shift) const;

  const Compressed* runs = nullptr;
  Vector factors;    // of the runs
  Vector mean;       // may be empty
  Vector diagonal;   // of the runs' Gram matrix
  Vector penalties;  // an unknown without either of these two is left out
  Compressed heavy;  // the rows of H, if it has columns
  Vector heavy_variances;
  // Whether the unknowns must sum to zero, and the equations hold only up to a constant.
  bool is_constrained = false;
};

// The preconditioner M is K with only the diagonal of the runs' part, which Woodbury's identity
// inverts. M times the direction follows from a recurrence, so a step reads H no more often than a
// product with K would.
class ShiftedGradients {
 public:
  // `matrix` must outlive this. Equal shifts are neighbours, with one for each column of a block of
  // up to kMostRowVectors vectors.
  ShiftedGradients(const ShiftedMatrix& matrix, Vector shifts);

  // False if rounding has spoilt the preconditioner.
  bool is_usable() const { return is_usable_; }
  // The root of r' M^-1 r for each column: the norm in which `goals` are met.
  Vector norms(Matrix residuals) const;
  // Each product takes one of `steps_left`, and it gives them all up once they seem too few.
  Matrix solve(Matrix right, Krylov::Goals goals, Index& steps_left) const;

 private:
  struct State;
  struct Capacitance {
    Index first, count;  // the columns of one shift
    Matrix r;
  };

  Index n_heavy() const { return matrix_.heavy_variances.size() + matrix_.is_constrained; }
  Index n_parts() const;
  // Moves along the direction by `lengths`, if there are any, and returns r' M^-1 r.
  Vector advance(const Vector& lengths, State& state) const;
  // Adds the preconditioned residual to `ratios` times the direction, and returns the curvature.
  Vector turn(const Vector& ratios, State& state) const;

  const ShiftedMatrix& matrix_;
  const RunGram gram_;
  const Vector shifts_;
  std::vector<Capacitance> capacitances_;
  bool is_usable_ = true;
};

}  // namespace ridgekit

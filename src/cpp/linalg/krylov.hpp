// Conjugate gradients on a block of right sides, which share each product with the matrix.
#pragma once

#include "runtime/function_ref.hpp"
#include "runtime/matrix.hpp"

namespace ridgekit {

class Krylov {
 public:
  // Writes a symmetric positive semi-definite matrix times its first argument to its second.
  using Operator = FunctionRef<void(const Matrix&, Matrix&)>;
  // The residual norm that is enough for each column, given the root of x'A x so far.
  using Goals = FunctionRef<Vector(const Vector&)>;

  // Both must outlive this. Each product takes one of `steps_left`.
  Krylov(Operator apply, Index& steps_left) : apply_(apply), steps_left_(steps_left) {}

  // `right` is a block as in blocks.hpp. A column also stops once its residual has fallen by
  // `reduction`, and all do when no steps are left.
  Matrix solve(Matrix right, Goals goals, double reduction);

  // Takes most of the part of each column that lies in the matrix's range. What stays after a few
  // calls lies along its null space. An eigenvalue far below all others shows up the same way.
  void filter(Matrix& probes);

  bool is_spent() const { return steps_left_ <= 0; }

  // The least Ritz value of all solves so far, rounded down by up to a half. Once filter() has
  // removed random probes, no eigenvalue can hide below it.
  double least_eigenvalue = kInfinity;

 private:
  Operator apply_;
  Index& steps_left_;
};

// A block of values in (-1, 1), the same at every call. Rows whose mask is zero are zero.
Matrix random_probes(const Vector& mask, Index n_columns);

// With this many probes, the chance that all have under kVanished along one direction is 1e-12.
inline constexpr Index kProbes = 4;
inline constexpr double kVanished = 1e-3;

}  // namespace ridgekit

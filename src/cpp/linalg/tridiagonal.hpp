#pragma once

#include "linalg/eigensystem.hpp"

namespace ridgekit {

// A = Q T Q' with T tridiagonal, after which a system with a I + b A costs O(p) beyond Q.
class Tridiagonal {
 public:
  // Reads the upper triangle of a symmetric matrix, in 2 p^3 / 3 multiply-adds.
  explicit Tridiagonal(Matrix a);

  double least_eigenvalue() const { return least_; }
  double greatest_eigenvalue() const { return greatest_; }

  // Overwrites column c with the solution of (identity[c] I + multiple[c] A) x = column c. Each of
  // these matrices must be positive definite.
  void solve(const Vector& identity, const Vector& multiple, MatrixRef columns) const;

  // Of A, each eigenvalue to about epsilon times the greatest.
  Eigensystem eigensystem() const;
  // The same with only each eigenvector's products with these columns, which is far quicker.
  Eigensystem eigensystem(Matrix columns) const;

 private:
  void gather_reflections(const Vector& tau);
  void rotate(bool transposed, MatrixRef columns) const;
  double eigenvalue(Index position) const;

  Matrix reflections_;          // row j holds its vector, which is zero up to entry j
  std::vector<Matrix> groups_;  // a group of reflections V is I - V' G^-1 V, G upper triangular
  Vector diagonal_, off_diagonal_;
  double least_, greatest_;
};

}  // namespace ridgekit

// The rank-revealing factorisation: Householder QR with column pivoting, which picks independent
// columns B and writes the others as B Z.
#pragma once

#include <memory>

#include "runtime/matrix.hpp"

namespace ridgekit {

// Pivoting on the largest unscaled remainder keeps Z small, and a column is frozen once it depends
// on the basis, so its rounding noise never leaks into columns of a much smaller scale. Together
// these make the minimum-norm solution accurate however the columns are scaled. But a large
// pivot can be mostly rounding, and hide columns that differ by less. Where it may have, the
// scaled columns choose the basis, and the unscaled ones only its order.
class ColumnBasis {
 public:
  // `columns` holds one column of the matrix in each row. A column is dependent if adding it would
  // give a singular value of at most `threshold`, with each column divided by its entry in `norms`.
  ColumnBasis(Matrix columns, const Vector& norms, double threshold);

  Index rank() const { return std::ssize(basis_); }
  double threshold() const { return threshold_; }
  const Indices& basis() const { return basis_; }
  const Indices& dependent() const { return dependent_; }
  // The triangular factor of the basis columns.
  const Matrix& triangle() const { return triangle_; }

  // Applies Q' to each row. The first rank() entries then lie along the basis.
  void rotate_rows(MatrixRef rows) const;
  void rotate_rows_back(MatrixRef rows) const;

  // The x that minimises |A x - b|^2 + shift |x - mean|^2 for each column of b; that nearest the
  // mean if shift = 0. An empty mean is zero. A mean is never multiplied by A, which could swamp b.
  Matrix least_squares(ConstMatrixRef b, double shift, const Matrix& mean = {}) const;

  // Overwrites g with a solution of A'A x = g that is zero outside the basis.
  void solve_normal_equations(MatrixRef g) const;

  // The shortest x' with A x' = A x, for each column.
  Matrix shortest_equivalent(ConstMatrixRef x) const;
  // x less that, but with no rounding of A x left in it.
  Matrix unseen_part(const Matrix& x) const;

  // Gives the dependent columns of `rows` the dependence that they have in A.
  void impose_dependence(MatrixRef rows) const;

  // A row for each dependent column, with A row' = 0. Given `norms`, an entry is exactly zero
  // where the column would be dependent without that column of the basis too. Beyond the `most`
  // rows, which needs `norms`, each is a combination in which no column cancels but by chance.
  Matrix null_rows(const Vector& norms = {}, Index most = std::numeric_limits<Index>::max()) const;

 private:
  // The dependent columns that lost more than their own rounding.
  struct Cuts {
    Index count = 0;
    bool has_data = false;  // some lost more than the rounding of the arithmetic, too
  };

  explicit ColumnBasis(double threshold) : threshold_(threshold) {}
  // Finds the basis and its triangle, with the `preferred` columns as the first pivots, and leaves
  // `columns` reflected.
  Cuts pivot(Matrix& columns, const Vector& norms, const Indices& preferred = {});
  // The pivots of the scaled columns if they make a much firmer basis than this one, or else none.
  Indices firmer_basis(const Matrix& given, const Vector& norms, Cuts cuts) const;

  // x[basis] + Z x[dependent]
  Matrix collapse(ConstMatrixRef x) const;
  // The x nearest the mean that collapses to t. It `is_free` if no shift counts its length.
  Matrix spread(const Matrix& t, const Matrix& mean = {}, bool is_free = true) const;

  // Gives the `spare` columns' part of a mix of the basis to the others. Returns the distance lost.
  double do_without(const Indices& spare, Vector& mix) const;

  double threshold_;
  Indices basis_, dependent_;
  Matrix reflections_;  // row j holds its vector from entry j + 1 on
  std::vector<double> tau_;
  Matrix triangle_, z_;
  Matrix spread_factor_;  // the Cholesky factor of I + Z Z'
  // Of [I Z], if Z is too large to square.
  std::shared_ptr<const ColumnBasis> of_collapse_;
  // If the scaled columns chose the basis, each dependent one's greatest coefficient in a unit fit.
  Vector most_shares_;
};

}  // namespace ridgekit

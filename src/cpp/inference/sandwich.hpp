// The robust covariance of one target of a narrow or sparse fit, as factors.
#pragma once

#include "data/sparse_matrix.hpp"

namespace ridgekit {

// Sums of scores within an eliminated block, times that block's inverse: a sparse matrix E with a
// weight for each row. It adds E' diag(weights) E to the covariance, which is never formed.
struct LevelSums {
  // For each row x, what E adds to its variance.
  Vector variances(const ArrayView& x) const;

  Vector squares;  // the diagonal, for each feature; empty if no block was eliminated
  // The rows of E that have several entries, and so reach beyond the diagonal.
  Indices starts{0}, features{};
  std::vector<double> values{}, weights{};
};

// With z = [x - origin, 1], the prediction at x has the variance of `levels`, plus the sum over
// rows i of weights[i] (root.row(i) . z) (partner.row(i) . z).
struct Sandwich {
  // Adds rows of one weight to the root.
  void append(const Matrix& rows, double weight);

  Vector of_coef() const;
  Vector of_predictions(const ArrayView& x) const;
  // With the intercept, it comes last.
  Matrix dense(bool with_intercept) const;
  // Whether draws need no factorisation, and take a normal value for each row of the root.
  bool is_square() const { return partner.size() == 0 && !subtracts; }
  // Throws BadInput if the covariance is not semi-definite.
  Matrix draw(ConstMatrixRef normals, bool with_intercept) const;

  Index column;
  Vector origin;
  Matrix root;
  Vector weights;
  Matrix partner{};  // empty where it is the root itself
  LevelSums levels{};
  bool subtracts = false;  // as two ways of clustering do, so that a variance may be negative
};

// Rows whose products with themselves are a full symmetric matrix, as far as it is semi-definite.
Matrix semidefinite_root(const Matrix& square);

}  // namespace ridgekit

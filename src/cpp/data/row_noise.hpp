// The noise precision of each row, where it is not one matrix times a weight.
#pragma once

#include "data/data.hpp"
#include "linalg/semidefinite.hpp"

namespace ridgekit {

// Rows of X and Y with their k x k precisions. What is missing or dropped is zero in all three.
struct NoisyBlock {
  NoisyBlock(const Data& data, Index most_rows);

  Index count = 0;
  Matrix x;  // with a column of ones after the features, then zeros up to a whole vector
  Matrix y;
  Matrix precisions;  // a flattened matrix in each row, weights included
};

// Combines noise per row or shared, weights per row or per entry, and missing targets, which are
// marginalised: the precision becomes the inverse of the observed block of the covariance.
class RowNoise {
 public:
  // `shared` serves where the data have no matrices of their own. Both must outlive this.
  RowNoise(const Data& data, const Semidefinite& shared, bool is_covariance);

  // Throws BadInput for a matrix that is not symmetric or not definite enough.
  void read(Index first, Index count, NoisyBlock& block) const;

  const Data& data() const { return data_; }

 private:
  void check(Index first, MatrixRef matrices, Matrix& lanes) const;
  void to_precision(const double* y, MatrixRef matrix) const;

  const Data& data_;
  bool is_covariance_;
  Matrix shared_, shared_precision_;
};

// Rows C with C'C equal to a precision that RowNoise has produced, as many as its rank.
Matrix precision_root(ConstMatrixRef precision);

}  // namespace ridgekit

// Any X about a mean, which is never subtracted from the zeros of a sparse one.
#pragma once

#include "data/sparse_matrix.hpp"

namespace ridgekit {

class CentredParts {
 public:
  // The mean is origin + offset, in their first entries. The dense columns, and any other whose
  // entries lie close to it, lose their origin before any product, so that it is not rounded. `x`
  // must outlive this.
  CentredParts(const SparseParts& x, const Vector& origin, const Vector& offset);
  // An X that is not sparse is all dense columns.
  CentredParts(const ArrayView& x, const Vector& origin, const Vector& offset);

  // (X - mean) coef
  Matrix times(ConstMatrixRef coef) const;
  // The same from row `first` on, given at_mean(coef).
  void multiply(Index first, ConstMatrixRef coef, const Matrix& at_mean, MatrixRef out) const;
  Matrix at_mean(ConstMatrixRef coef) const;
  // (X - mean)' columns
  Matrix transposed_times(ConstMatrixRef columns) const;
  // Adds the share of that from row `first` on. A sparse X is quick only with all its rows.
  void add_transposed_product(Index first, ConstMatrixRef columns, MatrixRef out) const;
  // The multiply-adds that multiply() is worth, for each row.
  double row_work(Index n_columns) const;
  // For a sparse X. For each row r about the mean, r' (diag(diagonal) + root' root) r. An infinite
  // entry of the diagonal counts only where r is not zero.
  Vector quadratic_forms(const Vector& diagonal, const ArrayView& root) const;

 private:
  Vector diagonal_forms(const Vector& diagonal) const;

  // Null if X is dense, in which case `dense_` is all of it.
  const SparseParts* parts_ = nullptr;
  std::shared_ptr<const SparseParts> widened_;  // if those given leave such a column scattered
  ArrayView dense_;
  Vector dense_origin_, rest_of_mean_;
};

}  // namespace ridgekit

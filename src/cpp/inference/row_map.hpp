// Affine functions of the rows of a dense or sparse X, a block of rows at a time.
#pragma once

#include "data/centred_parts.hpp"
#include "runtime/function_ref.hpp"

namespace ridgekit {

class RowMap {
 public:
  // Each row of `functions` acts on [x - origin, 1]. `x` must outlive this.
  RowMap(const ArrayView& x, const Vector& origin, const Matrix& functions);

  RowMap(const RowMap&) = delete;

  // A row of values for each row from `first` on.
  void apply(Index first, MatrixRef out) const {
    x_.multiply(first, slopes_, minus_constants_, out);
  }
  // Calls visit(first, values) for blocks of all the rows, on several threads.
  void for_each(FunctionRef<void(Index, MatrixRef)> visit) const;

  Index n_rows() const { return n_rows_; }
  Index width() const { return slopes_.cols(); }
  double row_work() const { return x_.row_work(width()); }

 private:
  Index n_rows_;
  CentredParts x_;
  Matrix slopes_, minus_constants_;  // a column for each function
};

}  // namespace ridgekit

// Affine functions of the rows of a dense or sparse X, a block of rows at a time.
#pragma once

#include "data/centred_parts.hpp"
#include "runtime/function_ref.hpp"

namespace ridgekit {

class RowMap {
 public:
  // Each row of `functions` acts on [x - origin, 1]. `x` and `origin` must outlive this.
  RowMap(const ArrayView& x, const Vector& origin, const Matrix& functions);

  RowMap(const RowMap&) = delete;

  // A row of values for each row from `first` on.
  void apply(Index first, MatrixRef out) const;
  // Calls visit(first, values) for blocks of all the rows, on several threads.
  void for_each(FunctionRef<void(Index, MatrixRef)> visit) const;

  Index n_rows() const { return x_.rows; }
  Index width() const { return constants_.size(); }
  double row_work() const;

 private:
  ArrayView x_;
  const Vector& origin_;
  Matrix slopes_;  // a column for each function
  Vector constants_;
  std::optional<SparseParts> own_parts_;
  std::optional<CentredParts> sparse_;
};

}  // namespace ridgekit

// Null vectors of a design that are few beside its features, and the shortest solution.
#pragma once

#include "runtime/matrix.hpp"

namespace ridgekit {

// Makes exactly zero each entry that, times its column's norm, is within `noise` of the largest in
// its row. Rounding noise could be large in the units of a small column.
void clear_noise(MatrixRef rows, const Vector& norms, double noise);

// Independent rows that span these columns but for `noise`, each with a 1 where the others have a
// 0 and with no large entry. So they are far from parallel.
Matrix reduced_null_rows(Matrix columns, const Vector& norms, double noise);

class NullSpace {
 public:
  explicit NullSpace(Matrix independent_rows);

  const Matrix& rows() const { return rows_; }
  // Of the rows' Gram matrix, with each row of unit length.
  double condition() const;
  // Takes its part in the null space out of each column less `origin`, which may be empty.
  void remove_from(MatrixRef columns, const Matrix& origin = {}) const;

 private:
  Matrix rows_, triangle_;
};

}  // namespace ridgekit

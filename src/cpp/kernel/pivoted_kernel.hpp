// Cholesky's factorisation with pivoting, of a kernel that is read one row for each pivot.
#pragma once

#include "runtime/array_view.hpp"

namespace ridgekit {

// Grows rows L with L'L near S, the kernel with its rows and columns times `roots`.
class PivotedFactor {
 public:
  // The kernel, whose diagonal is given, and the roots must outlive this.
  PivotedFactor(const ArrayView& kernel, Vector diagonal, const Vector& roots, Index most_rows);

  // Adds from one to `most` rows. False once the largest remaining diagonal entry is at most
  // `tolerance`.
  bool grow(double tolerance, Index most = 1);

  auto rows() { return rows_.topRows(std::ssize(pivots)); }

  Vector remaining;  // the diagonal of S - L'L
  Indices pivots;
  double largest, trace;  // of the sizes on the diagonal of S

 private:
  void read_row(Index pivot, Index place, Index begin, Index end);
  void add_row(Index pivot);
  void add_block(double least, Index most);

  ArrayView kernel_;
  const Vector& roots_;
  Matrix rows_;
};

}  // namespace ridgekit

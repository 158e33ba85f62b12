// The root C of a banded or otherwise sparse matrix, as lists of entries.
#pragma once

#include "runtime/matrix.hpp"

namespace ridgekit {

// Each row has a pivot: a column that no later row has. With unit rows for the other columns, which
// are free, C becomes a permuted triangle T, whose row i stands at the place of its pivot.
struct SparseRoot {
  struct Entry {
    Index column;
    double value;
  };

  // Null if `root` has too many entries, or a row without a pivot.
  static std::shared_ptr<const SparseRoot> of(const Matrix& root);

  // Each overwrites `columns`.
  void solve(MatrixRef columns) const;             // T x = b
  void solve_transposed(MatrixRef columns) const;  // T' x = b
  // C'C times these.
  Matrix gram_times(ConstMatrixRef columns) const;

  std::vector<std::vector<Entry>> rows;  // the pivot first
  Indices free;
  Index n_entries = 0;
};

}  // namespace ridgekit

// From SciPy's arrays, which may be unsorted, repeated or malformed.
#pragma once

#include "data/sparse_matrix.hpp"

namespace ridgekit {

// Each array is one column. `outer` holds the offsets of rows or columns, or for coordinates the
// rows.
struct SparseArrays {
  enum class Format { csr, csc, coo };

  Format format;
  Index n_rows, n_cols;
  ArrayView values, outer, inner;
};

// Reads canonical float64 values with 32-bit indices in place, so they must outlive the result.
// Repeated entries are summed. Throws BadInput for an index out of range.
std::unique_ptr<SparseMatrix> read_sparse(const SparseArrays& arrays);

// out = intercept + x coef for rows of CSR, in one pass that checks them as it goes. False for
// unusual types, a malformed matrix or a result that is not finite, all left to read_sparse().
bool multiply_unread(const SparseArrays& x, const ArrayView& coef, double intercept, double* out);

// A categorical column. Row i has a 1 in column `columns[codes[i]]`, unless that is negative.
struct CodedColumn {
  std::span<const Index> codes, columns;
};

// Their columns must rise from one to the next.
std::unique_ptr<SparseMatrix> one_hot(Index n_rows, Index n_cols,
                                      const std::vector<CodedColumn>& categories);

// `scattered` with these vectors as its columns `places`, which rise and which it leaves empty. All
// are read in place.
std::unique_ptr<SparseMatrix> beside_vectors(const SparseMatrix& scattered,
                                             std::vector<ArrayView> vectors, Indices places);

}  // namespace ridgekit

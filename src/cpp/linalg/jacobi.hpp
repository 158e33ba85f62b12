#pragma once

#include "runtime/matrix.hpp"

namespace ridgekit {

// Rotates pairs of rows until their first `width` entries are orthogonal; later entries only follow
// the rotations. The norms of the rows are then the singular values. Unlike those of a bidiagonal
// method, small ones keep their relative accuracy when rows or columns differ widely in scale.
void orthogonalise_rows(MatrixRef rows, Index width);

// Rotates many rows by the eigenvectors of their Gram matrix, which leaves orthogonalise_rows() a
// sweep or two instead of ten. It mixes rows of any size, so it is skipped if the condition of that
// matrix exceeds `limit`.
void nearly_orthogonalise_rows(MatrixRef rows, Index width, double limit);

}  // namespace ridgekit

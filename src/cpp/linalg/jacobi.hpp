#pragma once

#include "runtime/matrix.hpp"

namespace ridgekit {

// Rotates pairs of rows until their first `width` entries are orthogonal; later entries only follow
// the rotations. The norms of the rows are then the singular values. Unlike those of a bidiagonal
// method, small ones keep their relative accuracy when rows or columns differ widely in scale.
void orthogonalise_rows(MatrixRef rows, Index width);

}  // namespace ridgekit

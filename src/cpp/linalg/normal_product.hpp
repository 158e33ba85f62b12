// A product with a matrix and one with its transpose, in a single pass over its memory.
#pragma once

#include "runtime/array_view.hpp"
#include "runtime/function_ref.hpp"

namespace ridgekit {

// Returns a' u, where change(first row, block) turns each block of rows of a v into that of u.
// Several threads may call it at once, on different rows.
Matrix normal_product(const ArrayView& a, ConstMatrixRef v,
                      FunctionRef<void(Index, MatrixRef)> change);

}  // namespace ridgekit

// Passes over a whole kernel matrix, on all threads.
#pragma once

#include "linalg/product.hpp"
#include "runtime/function_ref.hpp"

namespace ridgekit {

// Half of the block on the diagonal is wasted, and each band reads all the centres.
inline constexpr Index kKernelBand = 64;

// Calls body(row, column, block). One thread has all the blocks of a band, from left to right.
void for_each_block(const ArrayView& kernel, Part part,
                    FunctionRef<void(Index, Index, const ArrayView&)> body);

// Into contiguous rows of float or double. Throws BadInput if a value does not fit.
template <class Scalar>
void fill_kernel(const ArrayView& kernel, bool is_symmetric, Scalar* out);

// Throws BadInput unless a square matrix is finite, and symmetric up to rounding.
void require_symmetric_kernel(const ArrayView& kernel);

}  // namespace ridgekit

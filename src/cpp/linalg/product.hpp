// Threaded matrix products. The result does not depend on the number of threads.
#pragma once

#include "runtime/array_view.hpp"

namespace ridgekit {

// With `upper`, only entries on or right of the diagonal are wanted; the others become unspecified.
enum class Part { whole, upper };

// c += scale * a b. Pass x.transpose() for a transposed factor; c must overlap neither.
void add_product(double scale, const ArrayView& a, const ArrayView& b, MatrixRef c,
                 Part part = Part::whole);

Matrix product(const ArrayView& a, const ArrayView& b);

// The upper part of c += a' b, for blocks of equal height and stride whose rows can be read up to a
// whole number of vectors. Narrow blocks are multiplied where they lie, and since that is about as
// quick as reading them from memory, the `upcoming` cache lines are fetched meanwhile.
inline constexpr Index kWidestInPlace = 96;
void add_block_product(ConstMatrixRef a, ConstMatrixRef b, MatrixRef c,
                       std::span<const char* const> upcoming = {});

// Copies the upper triangle of a square matrix over the lower one.
void mirror_upper(MatrixRef matrix);

}  // namespace ridgekit

// Threaded matrix products.
#pragma once

#include "runtime/array_view.hpp"

namespace ridgekit {

// With `upper`, only entries on or right of the diagonal are wanted; the others become unspecified.
enum class Part { whole, upper };

// With float32 the factors are rounded to it, and must lie within its range. So are the sums of up
// to kNarrowDepth terms, before they are added to c. Products with a few vectors stay in float64.
enum class Precision { float64, float32 };
inline constexpr Index kNarrowDepth = 256;

// c += scale * a b. Pass x.transpose() for a transposed factor; c must overlap neither.
// Where it runs on this thread alone, `ahead` is fetched meanwhile.
void add_product(double scale, const ArrayView& a, const ArrayView& b, MatrixRef c,
                 Part part = Part::whole, Lookahead* ahead = nullptr,
                 Precision precision = Precision::float64);
// The same for a float32 result, always in float32.
void add_product(double scale, const ArrayView& a, const ArrayView& b,
                 Eigen::Ref<MatrixOf<float>> c, Part part = Part::whole,
                 Lookahead* ahead = nullptr);

Matrix product(const ArrayView& a, const ArrayView& b, Precision precision = Precision::float64);

// The upper part of c += a a', with the columns of a split between the threads.
void add_row_gram(const ArrayView& a, MatrixRef c);

// The upper part of c += a' b, for blocks of equal height and stride whose rows can be read up to a
// whole number of vectors. Narrow blocks are multiplied where they lie.
inline constexpr Index kWidestInPlace = 144;
void add_block_product(ConstMatrixRef a, ConstMatrixRef b, MatrixRef c, Lookahead* ahead = nullptr);

// Copies the upper triangle of a square matrix over the lower one.
void mirror_upper(MatrixRef matrix);

}  // namespace ridgekit

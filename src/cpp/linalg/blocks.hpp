// Operations on a tall block of vectors, which is one column or a whole number of SIMD vectors
// wide.
#pragma once

#include "runtime/simd.hpp"

namespace ridgekit {

inline Index block_width(Index n_columns) { return n_columns == 1 ? 1 : simd::padded(n_columns); }

Vector column_dots(const Matrix& a, const Matrix& b);
inline Vector column_norms(const Matrix& a) { return column_dots(a, a).cwiseSqrt(); }

// The sum of the rows, each times its factor.
Vector weighted_row_sum(const Vector& factors, const Matrix& rows);
// The same of their squares.
Vector weighted_squares(const Vector& factors, const Matrix& rows);

// into = into * keep + from * add, with a factor for each column.
void combine(const Vector& keep, const Vector& add, const Matrix& from, Matrix& into);

// Row i of `into` = factors[i] * (row i of `from` - shift). They may be the same.
void scale_rows(const Vector& factors, const Matrix& from, const Vector& shift, Matrix& into);
inline void scale_rows(const Vector& factors, const Matrix& from, Matrix& into) {
  scale_rows(factors, from, Vector::Zero(from.cols()), into);
}

// Row i of `into` += factors[i] * row i of `from`, or times one row for all.
void add_scaled_rows(const Vector& factors, const Matrix& from, Matrix& into);
void add_outer(const Vector& factors, const Vector& row, Matrix& into);

}  // namespace ridgekit

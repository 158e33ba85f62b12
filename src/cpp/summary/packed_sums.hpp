// The sums behind a summary, with the products in fewer bits.
#pragma once

#include "linalg/packed_gram.hpp"
#include "summary/row_source.hpp"

namespace ridgekit {

// Whether X holds bytes and no weights scale them, so that Arithmetic::bytes applies.
bool has_byte_rows(const RowSource& source);

// Adds rows [begin, end), about `origin` and weighted, to `sums` and to the upper part of
// `products`. The sums stay in float64. For Arithmetic::bytes the origin of X must be integers, and
// the products with Y are in float64.
void add_packed_sums(const RowSource& source, const Vector& origin, Arithmetic arithmetic,
                     Index begin, Index end, ColumnSums& sums, MatrixRef products);

}  // namespace ridgekit

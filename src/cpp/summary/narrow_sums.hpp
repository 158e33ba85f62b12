// The sums of a summary with so few columns that a vector along a row would be partly empty.
#pragma once

#include "summary/row_source.hpp"

namespace ridgekit {

bool is_narrow(const RowSource& source, Index n_leading);

// For a narrow source, adds rows [begin, end) about `origin` to `sums` and to the upper part of
// `products`, which has a row for each leading column. Each lane of a vector takes a row.
void add_narrow_sums(const RowSource& source, const Vector& origin, Index begin, Index end,
                     ColumnSums& sums, MatrixRef products);

}  // namespace ridgekit

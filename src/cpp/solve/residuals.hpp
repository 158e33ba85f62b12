// Residual sums of squares from a summary.
#pragma once

#include "gram/design.hpp"
#include "solve/columns.hpp"

namespace ridgekit {

// For each column, the weighted squares of y - X coef - intercept; an empty `intercept` stands for
// the best one. Rotated columns need Extent::all_columns. Where the moments would cancel, the sums
// come from the triangle.
Vector residual_squares(Design& design, const Columns& columns, ConstMatrixRef coef,
                        const Vector& intercept = {});

}  // namespace ridgekit

// Residual sums of squares from a summary.
#pragma once

#include "model/problems.hpp"
#include "summary/summary.hpp"

namespace ridgekit {

// With both triangles.
Matrix whole_gram(const Moments& moments);

// For each column, the weighted squares of y - X coef - the best intercept. Rotated columns need
// Extent::all_columns. Where the moments would cancel, the sums come from the triangle.
Vector residual_squares(Summary& summary, const Problems& problems, ConstMatrixRef coef);

// These too are at the best intercepts. The first gives the rows of the summary's triangle times
// [-coef; 1], and the second the upper part of the products of each target's residuals with each
// other's, for which it needs Extent::all_columns.
Matrix residual_rows(Summary& summary, const Problems& problems, ConstMatrixRef coef);
Matrix residual_products(Summary& summary, ConstMatrixRef coef);

// A times coef.
Matrix gram_times(const Moments& moments, ConstMatrixRef coef);

// The upper part of rows' rows.
Matrix upper_products(const Matrix& rows);

}  // namespace ridgekit

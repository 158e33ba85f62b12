// The sandwich around an inverse that is a diagonal plus a few rows, in which nothing has a row and
// a column for each level.
#pragma once

#include "inference/covariance.hpp"

namespace ridgekit {

// `part` has a diagonal, and `loadings` are its root's rows times their variances. Each row of the
// sparse `x` has the score [x, 1] times its amount.
void fill_eliminated(Sandwich& sandwich, const CovariancePart& part, const Matrix& loadings,
                     const ArrayView& x, const Vector& amounts,
                     const std::vector<ScoreTerm>& terms);

}  // namespace ridgekit

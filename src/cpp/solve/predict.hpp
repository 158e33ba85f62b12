#pragma once

#include "gram/data.hpp"

namespace ridgekit {

// out = x coef + intercept. A row of x with NaN gives NaN where `allow_nan`, and otherwise throws
// BadInput, as infinity and overflow do.
void predict(const ArrayView& x, const ArrayView& coef, const ArrayView& intercept, bool allow_nan,
             MatrixRef out);

// The check that predict() makes, for any result with a row for each row of x.
void check_predictions(const ArrayView& x, bool allow_nan, ConstMatrixRef out);

}  // namespace ridgekit

#pragma once

#include "data/data.hpp"

namespace ridgekit {

// out = x coef + intercept, by rows. A row of x with NaN gives NaN where `allow_nan`, and otherwise
// throws BadInput, as infinity and overflow do.
void predict(const ArrayView& x, const ArrayView& coef, const ArrayView& intercept, bool allow_nan,
             double* out);
// The same for float32 x and results, which are rounded only once they are summed.
void predict(const ArrayView& x, const ArrayView& coef, const ArrayView& intercept, bool allow_nan,
             float* out);

// The check that predict() makes, for any result with a row for each row of x. `at_zero` is the
// result for a row of zeros.
void check_predictions(const ArrayView& x, bool allow_nan, const Vector& at_zero,
                       ConstMatrixRef out);

// For the predictions of a finite row. A target without data has NaN at zero, and everywhere.
inline bool has_overflowed(ConstMatrixRef predictions, ConstMatrixRef at_zero) {
  return !(predictions.array().isFinite() || at_zero.array().isNaN()).all();
}

}  // namespace ridgekit

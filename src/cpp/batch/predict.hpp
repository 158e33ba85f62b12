// Predictions from many fits. A fit without data, whose coefficients are NaN, predicts NaN.
#pragma once

#include "batch/members.hpp"

namespace ridgekit {

struct ManyFits {
  ConstMatrixRef coef;  // the p rows of each fit in turn
  ConstMatrixRef intercept;
  bool allow_nan;
};

// Fit i on the rows x[i], into the i-th block of rows of `out`.
void predict_stacked(const Stack& x, const ManyFits& fits, MatrixRef out);

// Fit choices[i] on row i; NaN where that is negative.
void predict_chosen(const ArrayView& x, std::span<const Index> choices, const ManyFits& fits,
                    MatrixRef out);

}  // namespace ridgekit

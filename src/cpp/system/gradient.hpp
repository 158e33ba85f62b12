// Minus half the gradient of the objective, from the original rows: what refinement solves with.
#pragma once

#include "model/penalty.hpp"
#include "model/problems.hpp"
#include "runtime/double_double.hpp"
#include "summary/summary.hpp"

namespace ridgekit {

struct Gradient {
  Matrix of_coef;
  Vector intercept;  // the best one for the coefficients given
};

// The mean target less the mean features times each column of `coef`. Zero unless centred.
std::vector<DoubleDouble<>> intercepts_for(const Moments& moments, const Problems& problems,
                                           ConstMatrixRef coef);

// The penalty times (w - w0), for column c. `root` is the penalty's, if that defines it.
std::vector<DoubleDouble<>> prior_gradient(const Penalty& penalty, const Matrix& root,
                                           const Problems& problems, ConstMatrixRef coef, Index c);

// Double-double sums are free beside a few passes over X only for few columns or few values.
bool affords_exact_sums(const Summary& summary, const Problems& problems);

// With residuals and sums in double-double, which lets refinement reach the exact minimiser. It
// costs about 20 operations for each value of X and each column.
Gradient exact_gradient(const Summary& summary, const Penalty& penalty, const Problems& problems,
                        ConstMatrixRef coef);

// By matrix products in float64, which lets refinement reach the accuracy of QR.
Gradient rounded_gradient(const Summary& summary, const Penalty& penalty, const Problems& problems,
                          ConstMatrixRef coef);

}  // namespace ridgekit

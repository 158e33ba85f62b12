// Targets that a row lacks, predicted from those that it has through the noise between them.
#pragma once

#include "inference/covariance.hpp"

namespace ridgekit {

// In both, `observed` has NaN for what a row lacks, and a `noise` of one row stands for a diagonal.

// `means` are the predictions from X alone.
Matrix fill_targets(Matrix means, const ArrayView& observed, const Matrix& noise);

struct Filling {
  ArrayView observed;
  Matrix noise;
  bool includes_noise;
  // Empty, or further deviations of each row's predictions, which are correlated as `links` is.
  Matrix more_deviations, links;
};

// The standard errors of fill_targets(), which are zero where a target is observed.
Matrix filled_deviations(const Covariance& covariance, const ArrayView& x, const Filling& filling);

}  // namespace ridgekit

// The robust covariance of a wide fit, worked out on demand from X and the residuals.
#pragma once

#include "inference/sandwich.hpp"
#include "inference/score_sums.hpp"

namespace ridgekit {

struct CovariancePart;

// A linear function of the coefficients is one of y too. Its scores are the rows' influences on it
// times their residuals. Each function takes the part, with a dual covariance, that this is for.
struct DualSandwich {
  // Variances, with a column for each of the part's.
  Matrix of_coef(const CovariancePart& part) const;
  Matrix of_predictions(const CovariancePart& part, const ArrayView& x) const;
  // Of its first column, with a root of about the size of X.
  Sandwich expanded(const CovariancePart& part) const;
  Index n_sums() const;
  bool subtracts() const { return terms.back().weight < 0; }

  // For each of the part's columns a row of residuals, times the roots of their factors in S.
  Matrix residuals;
  std::vector<ScoreTerm> terms;
};

}  // namespace ridgekit

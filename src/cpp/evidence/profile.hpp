// The evidence as a function of one alpha, from the spectrum of the design.
#pragma once

#include "evidence/peak.hpp"

namespace ridgekit {

// The targets, less what the prior mean predicts, in the left singular vectors of the design. Its
// unpenalised part has been projected out of both.
struct SpectralTargets {
  // The root of the penalised residuals' products. They are a sum of positive terms, so nothing
  // cancels.
  Matrix triangle_at(double alpha) const;

  Vector eigenvalues;          // of A against Lambda
  Matrix explained;            // a row for each eigenvalue
  Matrix unexplained;          // the triangular root of the products of the rest
  Index n_free = 0;            // as in Peak
  double log_unpenalised = 0;  // ln |A| on the null space of Lambda
  // For the rank rule: the targets' norms about zero, and its threshold.
  Vector raw_norms{};
  double threshold = 0;
};

// Throws BadInput for collinear targets, or an X that does not vary.
Peak highest_peak(const SpectralTargets& targets);

}  // namespace ridgekit

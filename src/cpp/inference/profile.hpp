// The evidence as a function of alpha alone, from the spectrum of the design.
#pragma once

#include "runtime/matrix.hpp"

namespace ridgekit {

// The targets, less what the prior mean predicts, in the design's left singular vectors.
struct SpectralTargets {
  Vector eigenvalues;  // of A against Lambda
  Matrix explained;    // a row for each eigenvalue
  Matrix unexplained;  // the triangular root of the products of the rest
};

// At the best G for each alpha, which is G = n S^-1 for the penalised residual products S. Here S
// is a sum of positive terms, so nothing cancels.
class Profile {
 public:
  // `n_free` counts the observations, and `threshold` is that of the rank rule, which `raw_norms`
  // of the targets go with. Throws BadInput for collinear targets, or an X that does not vary.
  Profile(SpectralTargets targets, Index n_free, const Vector& raw_norms, double threshold);

  struct Peak {
    double alpha;
    int end;          // -1 or 1 at the least or the greatest alpha searched, and otherwise 0
    Matrix triangle;  // of S
  };
  Peak highest_peak() const;
  // Throws BadInput if it is infinite.
  Matrix noise_precision(const Peak& peak) const;

 private:
  struct Point {
    double value, slope;  // twice the log evidence up to a constant, and its slope in ln alpha
    Matrix triangle;
  };
  Point at(double log_alpha) const;

  SpectralTargets targets_;
  Index n_free_;
  double least_, greatest_;  // of the eigenvalues that are not zero
};

}  // namespace ridgekit

// Coordinate descent on a working set, with Newton steps on the coefficients that are not at a
// kink. It is the fast method, and gives up where rounding keeps it from showing its answer.
#pragma once

#include "lasso/face_cholesky.hpp"
#include "lasso/terms.hpp"

namespace ridgekit {

// What sets the rounding of a quadratic's gradient.
struct Magnitudes {
  double target_norm;
  double cancellation;  // the most by which centring has shrunk a column's squares
  Index n_samples;
  // Bounds the norm of the inverse Hessian of every face, with unit columns.
  double inverse_norm = kInfinity;
};

// What one fit leaves for the next on the same quadratic.
struct Trail {
  struct Step {
    double strength;  // the sum of l1
    Vector minus_gradient;
  };

  FaceCholesky factor;
  Vector ridge;              // on the factor's diagonal
  Vector at_zero;            // minus the gradient there
  Vector latest, at_latest;  // the last point of all, and minus the gradient there
  std::vector<Step> steps;   // the last two, as long as they converged
};

// Improves `coef` from where it stands, with ridge (w - mean)^2 added for each coefficient. If it
// stops unconverged before the last sweep, another method must finish.
Progress descend(Quadratic& quadratic, const Vector& ridge, const Kinks& kinks,
                 const Magnitudes& magnitudes, const Stopping& stopping, Trail& trail,
                 Vector& coef);

}  // namespace ridgekit

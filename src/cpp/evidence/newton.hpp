// Newton's step towards a maximum, where the function need not be concave.
#pragma once

#include "runtime/matrix.hpp"

namespace ridgekit {

struct NewtonStep {
  // Each eigenvalue of the scaled Hessian counts as minus its size, so the step always leads up.
  NewtonStep(const Vector& gradient, const Matrix& hessian);

  Vector step;
  Vector escape;  // the direction that curves upwards most; empty if none does
};

}  // namespace ridgekit

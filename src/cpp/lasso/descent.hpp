// Coordinate descent on a working set, with Newton steps on the coefficients that are not at a
// kink. It is the fast method, and gives up where rounding keeps it from showing its answer.
#pragma once

#include "lasso/candidate.hpp"

namespace ridgekit {

// Improves `coef` from where it stands, with ridge (w - mean)^2 added for each coefficient. If it
// stops unconverged before the last sweep, another method must finish.
Progress descend(Quadratic& quadratic, const Vector& ridge, const Kinks& kinks,
                 const Magnitudes& magnitudes, const Stopping& stopping, Trail& trail,
                 Vector& coef);

}  // namespace ridgekit

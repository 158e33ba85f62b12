// Projected Newton steps on a quadratic within a box.
#pragma once

#include "lasso/face_cholesky.hpp"

namespace ridgekit {

// Goes from `at`, where minus the gradient is `slope`, towards the minimiser. Each vector has an
// entry for each member of the factor. Those that reach a bound stay there, and leave the factor.
// Where it is singular, the damped step runs along its null space until one does.
Vector bounded_newton(FaceCholesky& factor, Vector at, Vector slope, Vector least, Vector most);

}  // namespace ridgekit

// Coordinate descent on a working set, with Newton steps on the coefficients that are not at a
// kink.
#pragma once

#include "lasso/quadratic.hpp"

namespace ridgekit {

// Adds ridge d^2 + l1 |d| to the quadratic, for each coordinate, and keeps d >= lower.
struct SeparableTerms {
  Vector ridge, l1, lower;
  Vector mean;  // the coefficients are mean + d
};

struct Stopping {
  double tolerance;
  Index max_sweeps;
  // Whether the tolerance is on the duality gap over the objective at zero. Otherwise it is on the
  // largest violation of the optimality conditions over the largest pull at d = 0 or, if that is
  // less, at d = -mean, with unit columns.
  bool bounds_gap;
};

struct Progress {
  Index sweeps = 0;
  double gap = 0;
  bool is_converged = false;
};

// Improves `d` from where it stands.
Progress descend(Quadratic& quadratic, const SeparableTerms& terms, const Stopping& stopping,
                 Vector& d);

}  // namespace ridgekit

// How far a factor of rounded rows may be trusted. It only guides refinement on X itself.
#pragma once

#include "factor/refinement.hpp"
#include "model/penalty.hpp"
#include "model/problems.hpp"
#include "summary/moments.hpp"

namespace ridgekit {

// What refinement must reach, and the steps that cost as much as starting again in float64.
struct RoundedRules {
  double tolerance, most_steps;
};

// Here `condition` is one over the least eigenvalue of the matrix with scaled columns.

// The largest condition at which steps contract well, and the rows themselves surely have full
// rank.
double rounded_limit(const Moments& moments, const Penalty& penalty, double shift);

// The factor by which a step should shrink the error.
double rounded_contraction(double condition);

// Whether the steps converged. The arguments are those of refine().
bool refine_rounded(const RoundedRules& rules, double condition, FunctionRef<double()> propose,
                    FunctionRef<void(bool)> accept);

// The name of the arithmetic.
Method rounded_method();

}  // namespace ridgekit

// Iterative refinement: the one loop that decides when corrections have done what they can.
#pragma once

#include "runtime/function_ref.hpp"
#include "runtime/matrix.hpp"

namespace ridgekit {

struct Refined {
  double last_step;
  bool has_diverged;  // the last step grew, and was not accepted
};

// propose() finds the next correction and returns its size relative to the solution, and
// accept(is_last) applies it. `contraction` is the factor by which a step should shrink the error.
// It ends when the next step would be within `tolerance`, or when one fails to halve.
inline Refined refine(double contraction, double tolerance, FunctionRef<double()> propose,
                      FunctionRef<void(bool)> accept) {
  for (double previous = kInfinity;;) {
    const double step = propose();
    if (!(step < previous)) return {step, true};
    const bool is_last = !(step < previous / 2) || step * std::max(contraction, step) <= tolerance;
    accept(is_last);
    if (is_last) return {step, false};
    previous = step;
  }
}

}  // namespace ridgekit

// Iterative refinement: the one loop that decides when corrections have done what they can.
#pragma once

#include "runtime/function_ref.hpp"
#include "runtime/matrix.hpp"

namespace ridgekit {

struct Refined {
  double last_step;
  bool has_diverged;  // the last step grew or was too slow, and was not accepted
};

// propose() finds the next correction and returns its size relative to the solution, and
// accept(is_last) applies it. `contraction` is the factor by which a step should shrink the error.
// It ends when the next step would be within `tolerance`, or when one fails to halve.
// With `most_steps`, the contraction is only a floor for the one that the steps show, and unless
// they reach the tolerance within that many, they count as diverged as soon as that shows.
inline Refined refine(double contraction, double tolerance, FunctionRef<double()> propose,
                      FunctionRef<void(bool)> accept, std::optional<double> most_steps = {}) {
  double previous = kInfinity;
  for (int n_steps = 1;; ++n_steps) {
    const double step = propose();
    if (!(step < previous)) return {step, true};
    const double shown = !most_steps ? 0 : n_steps > 1 ? step / previous : 1;
    const double rate = std::max({contraction, step, shown});
    const bool has_converged = step * rate <= tolerance;
    const bool stalls = !(step < previous / 2);
    if (most_steps && !has_converged && n_steps > 1 &&
        (stalls || step * std::pow(rate, *most_steps - n_steps + 1) > tolerance))
      return {step, true};
    accept(has_converged || stalls);
    if (has_converged || stalls) return {step, false};
    previous = step;
  }
}

}  // namespace ridgekit

// Conjugate gradients, for a sparse X on which they should cost less than a factorisation.
// They stop on a bound on the coefficients' error, never on a residual alone.
#pragma once

#include <mutex>

#include "system/sparse_system.hpp"
#include "system/system.hpp"

namespace ridgekit {

// Problems whose accuracy the iteration cannot show go to a direct system, which is kept; if there
// is no room for that, they keep what it reached, with kUnconverged.
class IterativeSystem final : public System {
 public:
  IterativeSystem(const DataRows& rows, const Semidefinite& prior, bool fit_intercept)
      : rows_(rows), prior_(prior), fit_intercept_(fit_intercept) {}

  Solution fit(const Problems& problems) override { return fit(rows_, problems); }
  Solution fit(const DataRows& rows, const Problems& problems) override;
  Vector leverages(double shift) override;
  Solution shortest_equivalent(ConstMatrixRef coef) override {
    return shortest_by_refit(rows_, fit_intercept_, coef);
  }

 private:
  Solution fall_back(const DataRows& rows, const Problems& problems);

  const DataRows& rows_;
  const Semidefinite& prior_;
  bool fit_intercept_;
  std::mutex mutex_;  // any fit may be the one that makes a factor
  std::unique_ptr<System> fallback_;
  Plan fallback_route_{};
};

// Empty unless the problem is wide, suits the dual and is solved within the promise.
std::optional<Iterate> iterate_in_dual(const SparseProblem& problem, Index steps_left);

// If the spectrum is still unknown after `steps_left`, it makes a guess in `spare_steps` more.
Iterate iterate_in_primal(const SparseProblem& problem, Index steps_left, Index spare_steps);

}  // namespace ridgekit

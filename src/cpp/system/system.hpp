// A design with its weights and its prior, in the form that plan() picks, around its factors.
#pragma once

#include "system/plan.hpp"

namespace ridgekit {

// Factors are made on first use, and kept if the plan says so. Once they are, only fit() of its own
// targets changes a system, so threads may share the rest.
class System {
 public:
  // `rows` and `prior` must outlive the result. Throws NoData if no row has a weight.
  static std::unique_ptr<System> of(const DataRows& rows, const Semidefinite& prior,
                                    bool fit_intercept, const Plan& plan);

  System() = default;
  System(const System&) = delete;
  virtual ~System() = default;

  // A problem with many minimisers gets the one nearest its prior mean.
  virtual Solution fit(const Problems& problems) = 0;
  // For other targets on the same X and weights.
  virtual Solution fit(const DataRows& rows, const Problems& problems) = 0;
  // The diagonal of the hat matrix.
  virtual Vector leverages(double shift) = 0;
  // For coefficients D, the shortest ones with the same fitted values, and the intercept that makes
  // up the difference.
  virtual Solution shortest_equivalent(ConstMatrixRef coef) = 0;

 protected:
  // By a fit without a shift to the fitted values, on this system's `rows`.
  Solution shortest_by_refit(const DataRows& rows, bool fit_intercept, ConstMatrixRef coef);
};

// One fit, on a system that is not kept.
Solution solve_problems(const DataRows& rows, const Semidefinite& prior, const Problems& problems,
                        bool fit_intercept);

}  // namespace ridgekit

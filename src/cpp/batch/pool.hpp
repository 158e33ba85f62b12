// Partial pooling: each group's coefficients are drawn from one Gaussian, which is learnt by REML.
#pragma once

#include "batch/grouping.hpp"
#include "inference/posterior.hpp"

namespace ridgekit {

struct PooledGroups {
  // A row for each group, with the intercept after the features. Errors include the mean's.
  Matrix coef, coef_std;
  Indices counts;             // of each group's usable rows
  Matrix between_covariance;  // of the varying features, then of a fitted intercept
  Posterior mean;
  bool is_converged;
  bool is_determined;  // if not, the mean alone can fit each group's own value of some coefficient
};

// For one target.
PooledGroups pool_groups(const Data& data, const Grouping& grouping, const Indices& varying,
                         bool fit_intercept);

}  // namespace ridgekit

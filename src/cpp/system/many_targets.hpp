// The operator from many targets to their coefficients, for a wide X.
#pragma once

#include "summary/data_rows.hpp"
#include "system/reduced_dual.hpp"

namespace ridgekit {

// A matrix with a column for each target, which is worked out for `count` of them from `first`.
using TargetColumns = FunctionRef<Matrix(Index first, Index count)>;

// The condition of the dual up to which its solutions keep the promise for these rows unrefined.
double unrefined_limit(const DataRows& rows);

// Whether the plan gives these problems to fit_many_targets(), whatever their shifts.
bool suits_many_targets(const DataRows& rows, const FeatureRows& features,
                        const Problems& problems);

// `dual` gives the solutions of the dual before a last linear map, which `finish` applies to
// columns and `finish_rows` to the rows of features. The plan picks the cheaper.
struct DualSolutions {
  TargetColumns dual;
  FunctionRef<Matrix(Matrix)> finish, finish_rows;
};
Solution fit_many_targets(const DataRows& rows, const FeatureRows& features, bool fit_intercept,
                          const DualSolutions& solutions);

// Empty unless the problems suit it, share one shift, and have a factor that needs no refinement.
std::optional<Solution> fit_many_targets(const DataRows& rows, const FeatureRows& features,
                                         ReducedDual& system, const Problems& problems,
                                         bool fit_intercept);

}  // namespace ridgekit

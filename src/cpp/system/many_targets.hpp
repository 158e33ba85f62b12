// Fits of many targets to a wide X, whose coefficients are one large product. For float32 X that
// runs in float32, and a target whose probes object is done again in float64.
#pragma once

#include "summary/data_rows.hpp"
#include "system/reduced_dual.hpp"

namespace ridgekit {

// A matrix with a column for each target, which is worked out for `count` of them from `first`.
using TargetColumns = FunctionRef<Matrix(Index first, Index count)>;

// The condition of the dual up to which its solutions keep the promise for these rows unrefined.
double unrefined_limit(const DataRows& rows);

// Whether fit_many_targets() can serve these problems, and pays.
bool suits_many_targets(const DataRows& rows, const FeatureRows& features,
                        const Problems& problems);

// `dual` gives the solutions of the dual before a last linear map, which `finish` applies to
// columns and `finish_rows` to the rows of features. It runs on whichever of the two are fewer.
struct DualSolutions {
  TargetColumns dual;
  FunctionRef<Matrix(Matrix)> finish, finish_rows;
};
Solution fit_many_targets(const DataRows& rows, const FeatureRows& features, bool fit_intercept,
                          const DualSolutions& solutions);

// For problems with one shift. Empty unless it suits them and Cholesky's factor can be trusted.
std::optional<Solution> fit_many_targets(const DataRows& rows, const FeatureRows& features,
                                         ReducedDual& system, const Problems& problems,
                                         bool fit_intercept);

}  // namespace ridgekit

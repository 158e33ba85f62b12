// The n x n system, for more features than samples and a diagonal prior precision.
#pragma once

#include "gram/dense_rows.hpp"
#include "linalg/semidefinite.hpp"
#include "solve/columns.hpp"

namespace ridgekit {

// Climbs the same ladder as the primal. Only its last rung, for dependent rows with no shift to
// speak of, copies X. Empty if no row has a weight.
std::optional<Solution> solve_dual(const DenseRows& rows, const Semidefinite& prior,
                                   const Columns& columns, bool fit_intercept);

// The targets of these columns less what the prior mean predicts. With an intercept, X and Y are
// taken about the row `anchor`.
struct AnchoredTargets {
  AnchoredTargets(const DenseRows& rows, const Columns& columns, std::optional<Index> anchor);

  Vector x_origin, y_origin;
  Matrix y;
};

}  // namespace ridgekit

// The p x p system: Cholesky where it is safe, then with refinement, then QR, then pivoted QR.
#pragma once

#include "solve/ladder.hpp"

namespace ridgekit {

// A rank-deficient column gets the minimiser nearest its prior mean.
Solution solve_primal(Design& design, const Penalty& penalty, const Columns& columns);

// For coefficients D, the shortest ones with the same fitted values, and the intercept that makes
// up the difference.
Solution shortest_equivalent(Design& design, ConstMatrixRef coef);

}  // namespace ridgekit

// The n x n system, for more features than samples and a diagonal prior precision.
#pragma once

#include "gram/data_rows.hpp"
#include "gram/feature_rows.hpp"
#include "gram/shifted_rows.hpp"
#include "linalg/semidefinite.hpp"
#include "solve/columns.hpp"

namespace ridgekit {

// Climbs the same ladder as the primal. Only its last rung, for dependent rows with no shift to
// speak of, copies X. Throws NoData if no row has a weight.
Solution solve_dual(const DataRows& rows, const Semidefinite& prior, const Columns& columns,
                    bool fit_intercept);

// Whether the prior mean predicts values so far beyond Y that subtracting them would cost digits.
bool prior_mean_swamps(const Data& data, const Matrix& prior_mean);

// The targets of these columns. With an intercept, X and Y are taken about a point among their
// rows.
class AnchoredTargets {
 public:
  // `features` must outlive this.
  AnchoredTargets(const DataRows& rows, const FeatureRows& features, const Columns& columns,
                  bool fit_intercept);

  Vector x_origin, y_origin;
  ArrayView x;
  Matrix y;

 private:
  ShiftedRows shifted_;
};

}  // namespace ridgekit

// The posterior of a problem with more features than samples and a diagonal prior precision.
#pragma once

#include "inference/posterior.hpp"
#include "system/dual.hpp"

namespace ridgekit {

// From the system's solution for `rows`. Its covariance refers to their X. Where the system's
// inverse falls short, the result has only its solution and no covariance parts.
Posterior dual_posterior(Solution solution, DualSystem& system, const DataRows& rows,
                         const Model& model, NoiseCorrelation correlation);

// The last resort, for directions that are undetermined or nearly so: the narrow problem in an
// orthonormal basis of the rows, which takes several float64 matrices of the size of X.
Posterior posterior_in_row_space(Solution solution, const Data& data, const Model& model,
                                 NoiseCorrelation correlation, DualSystem* solved = nullptr);

// The first of these two that serves.
Posterior wide_posterior(Solution solution, DualSystem& system, const DataRows& rows,
                         const Model& model,
                         NoiseCorrelation correlation = NoiseCorrelation::wanted);

// The problems' targets in the dual's coordinates, less what their prior mean predicts.
Matrix reduced_deviations(const DataRows& rows, const FeatureRows& features,
                          const Problems& problems, bool fit_intercept);

// The samples' targets beside their unpenalised features, as a narrow problem.
class FreePart {
 public:
  FreePart(const DataRows& rows, const FeatureRows& features);
  FreePart(const FreePart&) = delete;

  Indices samples;  // rising
  Matrix x, y, weights;
  std::optional<DataRows> source;
};

}  // namespace ridgekit

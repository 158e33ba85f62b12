// scikit-learn's Bayesian ridge: gamma priors on the precisions of the noise and of the
// coefficients.
#pragma once

#include "inference/posterior.hpp"

namespace ridgekit {

// A density proportional to x^shape exp(-rate x), and where the iteration starts.
struct GammaPrior {
  double shape, rate;
  double start;  // NaN for the default
};

struct BayesianRidge {
  Posterior posterior;  // at unit noise
  double noise_precision, coef_precision;
  Vector scores;       // the objective before each step, and after the last
  double last_change;  // of the precisions, relatively
  double total_weight;
  Vector feature_means;  // zero without an intercept
};

// For one target. The objective counts the sum of the weights as observations, intercept or not.
BayesianRidge bayesian_ridge(const Data& data, const Model& model, const GammaPrior& of_noise,
                             const GammaPrior& of_coef, Index max_steps);

}  // namespace ridgekit

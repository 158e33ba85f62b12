// The fit with its uncertainty and its evidence.
#pragma once

#include "data/data.hpp"
#include "inference/covariance.hpp"
#include "model/model.hpp"
#include "model/observed.hpp"
#include "model/problems.hpp"
#include "summary/summary.hpp"
#include "summary/whitened_data.hpp"
#include "system/primal.hpp"

namespace ridgekit {

struct Posterior {
  Posterior(Index n_features, Index n_targets);

  // The degrees of freedom of the inverse's columns. Without a prior, the fit would use `n_fitted`.
  void count_dof(const Inverse& inverse, double n_observed, double n_fitted);
  // Those, and the columns' covariance, from an inverse for these moments.
  void add_inverse(const Inverse& inverse, const Moments& moments);
  // Takes the model's noise, or else estimates it from `rss` and `residual_dof`.
  void set_noise(const Model& model);
  // The same with the evidence. `rss` must be of whitened residuals if G is full, and is left on
  // the noise's scale. `log_shrinkage` sums ln |shift Lambda| - ln |A + shift Lambda| over the
  // columns.
  void set_noise_and_evidence(const Model& model, const Moments& moments, double log_weights,
                              double log_shrinkage);
  // From whitened rows to the correlated ones, but for the origin of Y.
  void undo_whitening(const Whitening& whitening);
  // Ties the estimated noise together, by the upper part of the residuals' products.
  void correlate_noise(Matrix products);
  // Takes over the statistics and the covariance of these targets, but not their solution.
  void put(Posterior&& part, const Indices& targets);
  // From the kept targets to all.
  void spread(const ObservedTargets& observed);
  // Throws BadInput if a noise variance had to be estimated from no degrees of freedom.
  void require_variances() const;

  // For each target. NaN for one that does not vary.
  Vector r_squared() const;

  Solution solution;
  Covariance covariance;
  bool noise_is_given = false;
  // For each target if the noise is estimated. Otherwise only their sums have a meaning.
  Vector rss, effective_dof, residual_dof;
  // Each target's weighted squares, whatever the noise: of its residuals, and of itself about its
  // mean if it has an intercept.
  Vector unexplained_squares, total_squares;
  Vector n_clusters;  // of the way that has fewest; empty unless errors are clustered
  // NaN with noise per row, or with no degrees of freedom to estimate it from.
  Vector noise_variance;
  // Between the targets. One row stands for a diagonal, and it is empty where it is unknown, or is
  // the covariance's own.
  Matrix noise_covariance;
  double log_evidence = 0;
  std::string why_no_evidence;  // empty if there is one
};

inline constexpr const char* kImproperPrior =
    "the prior is improper, since alpha, prior_precision or prior_target_precision leaves a "
    "direction unpenalised";
inline constexpr const char* kUnobservedIntercept =
    "an intercept has a flat prior and no observation";

// Whether to find the noise between targets, which costs the products of Y with itself.
enum class NoiseCorrelation { unwanted, wanted };

bool estimates_correlation(const Model& model, NoiseCorrelation correlation);

// A target with fewer than `min_rows` usable rows gets NaN. Throws NoData if all do. The covariance
// of a wide fit refers to X.
Posterior posterior(const Data& data, const Model& model,
                    NoiseCorrelation correlation = NoiseCorrelation::unwanted, Index min_rows = 1);

// The same for rows with this covariance, which may be empty.
Posterior posterior(const Data& data, const RowCovariance& covariance, const Model& model,
                    NoiseCorrelation correlation);

// From a summary, and the sum of the logarithms of the positive weights. A full G, and the noise
// between targets, need a summary of all its columns.
Posterior posterior(Summary summary, const Model& model, double log_weights,
                    NoiseCorrelation correlation = NoiseCorrelation::unwanted);

// The same on a system of the model's feature prior, for its own targets.
Posterior posterior(PrimalSystem& system, const Model& model, double log_weights,
                    NoiseCorrelation correlation = NoiseCorrelation::unwanted);

// For targets that all have data and are not coupled, whatever the shape of X.
Posterior primal_posterior(const Data& data, const Model& model, NoiseCorrelation correlation);

// From a solution for `summary`, and the inverses of its Gram matrix at the model's shifts. Their
// ladder may have a root of that matrix too.
Posterior primal_posterior(Solution solution, const std::vector<Inverse>& inverses,
                           Summary& summary, const Model& model, double log_weights,
                           NoiseCorrelation correlation, Ladder* ladder = nullptr);

// What that needs of the summary.
Extent extent_for(const Model& model, NoiseCorrelation correlation);

// The inverse's share of the covariance, with the intercept's if the moments are centred.
CovariancePart part_from(const Inverse& inverse, const Moments& moments);
// For each null row, the sum of its entries' sizes times their columns' norms about the origin.
Vector null_terms(const Inverse& inverse, const Moments& moments);

// Throws BadInput if the noise is neither given nor can be estimated target by target.
void require_estimable_noise(const Model& model, bool has_row_noise);

}  // namespace ridgekit

// The evidence for several diagonal penalties on a wide X, from a Gram matrix of the rows for each
// band of features.
#pragma once

#include "evidence/projected.hpp"
#include "evidence/surface.hpp"
#include "summary/feature_rows.hpp"

namespace ridgekit {

// The features on which the penalties stand in the same proportions form a band.
struct PenaltyBands {
  // Empty if there are more than `most`.
  static std::optional<PenaltyBands> of(const PenaltySum& penalties, Index most);

  Index size() const { return std::ssize(columns); }

  std::vector<Indices> columns;
  Matrix weights;     // of each penalty on each band, in units of `precisions`
  Vector precisions;  // for each feature
};

// All in the coordinates of the dual: the directions of sample space that the intercept and the
// unpenalised features leave.
class BandGrams {
 public:
  // `rows` must outlive this.
  BandGrams(const DataRows& rows, PenaltyBands penalty_bands, const Matrix& prior_mean,
            bool fit_intercept);

  // Of each band's coefficients, in units of its precisions.
  Vector variances_at(const Vector& alphas) const;
  // The summary that the dual would make of X under that prior.
  Moments moments_at(const Vector& variances) const;

  // The same problem in the primal, with as many coordinates for each band as there are rows.
  Projected projected(bool is_per_target) const;

  const PenaltyBands bands;
  std::vector<Matrix> grams;
  Vector sizes;    // of each one's diagonal entries, as their rounding goes
  Matrix targets;  // less what the prior mean predicts
  double log_unpenalised;
  // For the rank rule.
  Vector raw_norms;
  const double threshold;

 private:
  void with_summary(Index band, FunctionRef<void(Summary&)> use) const;
  // From the coordinates that the intercept alone leaves, for each row.
  Matrix without_free(Matrix rows) const;

  const DataRows& rows_;
  const Vector row_weights_;
  const bool fit_intercept_;
  const Semidefinite identity_, prior_;
  const FeatureRows features_;
  std::optional<FeatureRows> centred_;  // if there are unpenalised features
};

class DualSurface final : public Surface {
 public:
  // `grams` must outlive this.
  DualSurface(const BandGrams& grams, TargetRange targets);

  Point at(const Vector& log_alphas, Derivatives derivatives) const override;

 private:
  // In the logarithms of the bands' precisions, from the triangle of the rows' covariance.
  void differentiate(const Matrix& r, const Vector& variances, Point& point) const;

  const BandGrams& grams_;
  const Matrix targets_;
};

}  // namespace ridgekit

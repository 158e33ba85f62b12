// One factorisation for many right sides: what rk.factorize returns.
#pragma once

#include "inference/robust.hpp"

namespace ridgekit {

// It does not change once it is made, so any number of threads may use it.
class Factorized {
 public:
  // The arrays of `data` must outlive this. Its Y is ignored, and `arguments` are for one target.
  Factorized(const Data& data, const RowCovariance& covariance, const ModelArguments& arguments);
  Factorized(const Factorized&) = delete;

  Solution solve(const ArrayView& y, const ArrayView& prior_mean) const;
  Posterior posterior(const ArrayView& y, const ArrayView& prior_mean,
                      const ErrorRequest& errors) const;
  Vector leverages() const;

 private:
  double shift() const { return model_.rotation.shifts[0]; }
  Data with_targets(const ArrayView& y) const;
  // Null for independent rows.
  std::unique_ptr<WhitenedArray> whiten(const ArrayView& y) const;
  Posterior classical_posterior(const DataRows& rows, const Model& model) const;
  Vector leverages_in_row_space() const;
  // These two are for correlated rows. The system is on the whitened rows of `x`.
  Vector correlated_leverages(PrimalSystem& system, const ArrayView& x) const;
  Vector leverages_by_fits() const;
  // For these targets, with the identity in place of the feature prior.
  Model target_model(Index n_targets, const ArrayView& prior_mean) const;

  const Model model_;
  const std::unique_ptr<WhitenedData> whitened_;  // null for independent rows
  const ArrayView centred_x_;                     // X less the origin of any whitening
  const DataRows rows_;
  Form form_;
  bool needs_qr_ = false;
  Matrix given_weights_;  // of correlated rows; may be empty
  std::unique_ptr<System> system_;
};

}  // namespace ridgekit

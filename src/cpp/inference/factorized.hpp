// One factorisation for many right sides: what rk.factorize returns.
#pragma once

#include "inference/posterior.hpp"

namespace ridgekit {

// It does not change once it is made, so any number of threads may use it.
class Factorized {
 public:
  // The arrays of `data` must outlive this. Its Y is ignored, and `arguments` are for one target.
  Factorized(const Data& data, const ModelArguments& arguments);
  Factorized(const Factorized&) = delete;

  Solution solve(const ArrayView& y, const ArrayView& prior_mean) const;
  Posterior posterior(const ArrayView& y, const ArrayView& prior_mean) const;
  Vector leverages() const { return system_->leverages(shift()); }

 private:
  double shift() const { return model_.rotation.shifts[0]; }
  Data with_targets(const ArrayView& y) const { return {rows_.data().x, y, rows_.data().weights}; }
  // For these targets, with the identity in place of the feature prior.
  Model target_model(Index n_targets, const ArrayView& prior_mean) const;

  const Model model_;
  const DataRows rows_;
  Form form_;
  std::unique_ptr<System> system_;
};

}  // namespace ridgekit

// Banded ridge. A candidate has a weight for each band of columns, which alpha is divided by. All
// candidates share the sums over the rows: each band's kernel, or the Gram matrix of each fold.
#pragma once

#include "kernel/kernel_folds.hpp"
#include "select/block_moments.hpp"

namespace ridgekit {

class BandedFolds {
 public:
  // The arrays of `data` and of the splits must outlive this. `bands` numbers the band of each
  // column from 0, `candidates` has a row for each, and every alpha is positive.
  BandedFolds(const Data& data, bool fit_intercept, Indices bands, Matrix candidates, Vector alphas,
              std::vector<Split> splits);

  // The search over alpha for one candidate, which lasts until the next call. The first is null
  // where kernels would cost more or lose digits.
  std::unique_ptr<KernelFolds> on_kernel(Index candidate);
  std::unique_ptr<Search> on_features(Index candidate) const;

  // These targets now prefer the candidate, each at the alpha of this position. `search` is the
  // candidate's, if that was on its kernel.
  void prefer(Index candidate, const Indices& targets, const Indices& places, KernelFolds* search);
  // Each target's fit to all the rows, at what it prefers.
  Solution fit() const;

 private:
  bool prefers_kernels() const;
  Matrix kernel_of(Index band) const;
  Model model_of(Index candidate, const Vector& alphas, Index n_targets) const;
  void fit_from_duals(Solution& solution) const;
  void fit_afresh(Index candidate, const Indices& targets, Solution& solution) const;

  const Data data_;
  const bool fit_intercept_;
  const Indices bands_;
  const Matrix candidates_;
  const Vector alphas_;
  const std::vector<Split> splits_;
  Vector weights_, mean_;  // of the rows; of [X, Y]

  std::optional<BlockMoments> blocks_;
  std::vector<Matrix> kernels_;  // of each band, about the mean
  Matrix kernel_;                // the latest candidate's
  Vector conditions_;            // of that, at each alpha

  // For each target.
  Indices preferred_, places_;
  std::vector<bool> has_dual_;
  Matrix duals_;
};

}  // namespace ridgekit

// Cross-validation of kernel fits, on the engine of the linear ones. data.x is the symmetric
// kernel.
#pragma once

#include "kernel/kernel_system.hpp"
#include "select/search.hpp"

namespace ridgekit {

// Under the function-norm penalty.
class KernelFolds : public Search {
 public:
  enum class Intercept {
    none,
    fitted,
    // Also fitted, where the features are centred. The weighted ones are then an eigenvector.
    centred
  };

  // Every alpha is positive. No splits stand for leaving out each row in turn.
  KernelFolds(const Data& data, Intercept intercept, const Vector& alphas,
              std::vector<Split> splits, Precision promised = Precision::float64);

  // For each alpha, whether scoring has found it lost in the kernel's rounding. Its errors are then
  // those of predicting zero.
  const std::vector<bool>& is_lost() const { return is_lost_; }
  // For each alpha, the norm of the inverse of the weighted kernel plus alpha.
  Vector inverse_norms();
  // The fit to all the rows of these targets, each at the alpha of this position. Empty unless the
  // search holds its factors or has made the fits. With centred features, the intercepts are the
  // means.
  std::optional<Solution> fit(const Indices& targets, const Indices& places);

 private:
  class ForTargets;  // the validator of one block of them

  KernelSystem& system();
  bool holds_factors() const;
  // The fits at these of a factor's alphas, for a search that will have dropped it by the refit.
  void fit_ahead(const Factor& factor, const Indices& places);
  Solution fit_on(const Factor& factor, const Indices& targets, const Indices& places) const;

  const Data rows_;
  const Intercept intercept_;
  const Vector alphas_;
  const Precision promised_;
  Need need_;
  std::optional<KernelSystem> system_;
  std::vector<bool> is_lost_;
  std::vector<std::optional<Solution>> fits_ahead_;  // of all the targets, for each alpha
};

// Folds under the penalty on the coefficients, each of which has its training rows as centres.
std::unique_ptr<Search> search_centres(const Data& data, Model model, Vector alphas,
                                       std::vector<Split> splits);

}  // namespace ridgekit

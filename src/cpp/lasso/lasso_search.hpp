// Cross-validation of the elastic net for one target, on scikit-learn's scale.
#pragma once

#include "lasso/lasso.hpp"
#include "select/block_moments.hpp"

namespace ridgekit {

// A fit minimises the weighted mean of e^2 / 2, plus alpha (ratio |w|_1 + (1 - ratio) |w|^2 / 2).
class LassoSearch {
 public:
  // The arrays of `data` and of the splits must outlive this. Every test set has some weight.
  LassoSearch(const Data& data, bool fit_intercept, bool is_positive, Stopping stopping,
              std::vector<Split> splits, Index n_alphas);

  // The least alpha times ratio at which the fit to all the rows is zero.
  double entry_point() const;

  struct Errors {
    Matrix means;  // of the held-out squares: a row for each ratio and split, with the split inner
    bool is_converged;
  };
  // `alphas` has a falling row for each ratio.
  Errors errors(const Vector& ratios, const Matrix& alphas) const;

  // To all the rows, with its gap on this scale.
  LassoPath fit(double ratio, double alpha) const;

 private:
  LassoPath path(const Data& data, double total_weight, double ratio, const Vector& alphas,
                 const Moments* known) const;

  const Data data_;
  const bool fit_intercept_, is_positive_;
  const Stopping stopping_;
  const std::vector<Split> splits_;
  const Vector weights_;
  std::optional<BlockMoments> blocks_;
  std::optional<Moments> whole_;
};

}  // namespace ridgekit

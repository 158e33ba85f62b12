#pragma once

#include "factor/factor.hpp"
#include "summary/moments.hpp"

namespace ridgekit {

// The largest condition that still proves full rank on the scale of the uncentred columns.
double rank_limit(const Moments& moments, const Penalty& penalty, double shift);

class CholeskyFactor final : public Factor {
 public:
  // Null unless the condition is within `limit`, and full rank is beyond doubt.
  static std::unique_ptr<CholeskyFactor> of(const Moments& moments, const Penalty& penalty,
                                            double shift, double limit);
  // The same from the upper part of a matrix whose columns have these norms, as their rounding
  // goes.
  static std::unique_ptr<CholeskyFactor> of(Matrix upper, const Vector& norms, double limit);
  // For a search that makes many and keeps one, so its condition counts as infinite. Null unless
  // the matrix is positive definite.
  static std::unique_ptr<CholeskyFactor> trial(Matrix upper, Vector leading_norms = {});
  // Of a trial's leading columns, for which it was given norms, with their condition.
  std::unique_ptr<CholeskyFactor> judged() const;

  CholeskyFactor(Matrix triangle, double condition)
      : Factor(kCholesky), r(std::move(triangle)), condition_(condition) {}

  void solve(const Vector&, MatrixRef columns) const override;
  Matrix quadratic_forms(const Vector& shifts, Matrix columns) const override;
  Inverse inverse(const Penalty& penalty, const Vector& shifts) const override {
    return inverse_of_triangle(r, penalty, shifts);
  }
  double condition(double) const override { return condition_; }

  Matrix r;  // only the upper part is meaningful

 private:
  double condition_;
  // Of a trial: the norms of the leading columns, and of their scaled matrix.
  Vector leading_norms_;
  double scaled_norm_ = 1;
};

}  // namespace ridgekit

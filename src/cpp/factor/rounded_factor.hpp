// A float32 Cholesky factor, which only guides refinement.
#pragma once

#include "factor/factor.hpp"
#include "runtime/function_ref.hpp"
#include "summary/moments.hpp"

namespace ridgekit {

class RoundedFactor final : public Factor {
 public:
  // Writes row i of a symmetric matrix, from the diagonal on. Several threads may call it at once.
  using UpperRow = FunctionRef<void(Index i, Eigen::Ref<Vector> row)>;

  // Of a matrix whose diagonal is about `sizes`. Null unless it is positive definite. Without a
  // `condition`, that is one over the least eigenvalue of the scaled matrix.
  static std::unique_ptr<RoundedFactor> of(const Vector& sizes, UpperRow upper_row,
                                           std::optional<double> condition = {});
  // Of the Gram matrix of rounded rows. Null unless the condition is within rounded_limit().
  static std::unique_ptr<RoundedFactor> of(const Moments& moments, const Penalty& penalty,
                                           double shift);

  void solve(const Vector&, MatrixRef columns) const override;
  Inverse inverse(const Penalty& penalty, const Vector& shifts) const override;
  double condition(double) const override { return condition_; }

 private:
  explicit RoundedFactor(const Vector& sizes);
  auto triangle() const { return r_.leftCols(r_.rows()); }

  MatrixOf<float> r_;
  Vector inverse_scales_;
  double condition_ = kInfinity;
};

}  // namespace ridgekit

// A float32 Cholesky factor of the Gram matrix of rounded rows.
#pragma once

#include "factor/factor.hpp"
#include "summary/moments.hpp"

namespace ridgekit {

class RoundedFactor final : public Factor {
 public:
  // Null unless the condition is within rounded_limit().
  static std::unique_ptr<RoundedFactor> of(const Moments& moments, const Penalty& penalty,
                                           double shift);

  void solve(const Vector&, MatrixRef columns) const override;
  Inverse inverse(const Penalty& penalty, const Vector& shifts) const override;
  // One over the least eigenvalue, which is what magnifies the rounding of the rows.
  double condition(double) const override { return condition_; }

 private:
  explicit RoundedFactor(Index size);
  auto triangle() const { return r_.leftCols(r_.rows()); }

  MatrixOf<float> r_;
  Vector inverse_scales_;
  double condition_ = kInfinity;
};

}  // namespace ridgekit

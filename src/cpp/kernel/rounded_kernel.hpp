// A float32 Cholesky factor of S + shift I, with the float64 matrix to refine against. Each is a
// triangle, so together they take no more room than a float64 factor.
#pragma once

#include "factor/factor.hpp"

namespace ridgekit {

class RoundedKernel final : public Factor {
 public:
  // S is the kernel with its rows and columns times `roots`. Null if it is too ill-conditioned,
  // which a few rows usually show before any work is done.
  static std::unique_ptr<RoundedKernel> of(const ArrayView& kernel, const Vector& roots,
                                           double shift);

  // To within contraction() of the solution.
  void solve(const Vector&, MatrixRef columns) const override;
  Inverse inverse(const Penalty& penalty, const Vector& shifts) const override;
  double condition(double) const override { return condition_; }
  double contraction() const;

  // (S + shift I) columns, in float64.
  Matrix times(const Matrix& columns) const;

 private:
  RoundedKernel(Index n, double unit);
  // Some rows of the matrix, from the diagonal on.
  Eigen::Map<Matrix> band(Index number) const;

  Matrix values_;
  MatrixOf<float> r_;
  double unit_;  // of the matrix that r_ factorises
  double condition_ = kInfinity;
};

}  // namespace ridgekit

// Noise that differs by row couples the targets into one regression with p k coefficients.
#pragma once

#include "data/row_noise.hpp"
#include "summary/moments.hpp"

namespace ridgekit {

// With C'C a sample's precision, its k rows are x (Kronecker) C with the target C y, for W
// flattened by rows. The intercepts are eliminated by centring on the generalised mean, so the
// source has none.
class CoupledRows final : public RowSource {
 public:
  // Takes the moments in one pass, as a Gram matrix per pair of targets, which is about k times
  // cheaper than from the rows themselves. `noise` must outlive this.
  CoupledRows(const RowNoise& noise, bool fit_intercept);

  bool read(Index first, MatrixRef rows, double* weights) const override;

  // May be called once.
  Moments take_moments() { return std::move(moments_); }

  // The intercepts (k x m) that go with columns of flattened coefficients.
  Matrix intercepts(ConstMatrixRef coef) const;
  // The rows in which each target is observed.
  const Indices& counts() const { return counts_; }
  // False if some combination of the targets that have rows is never observed.
  bool determines_intercepts() const { return determines_intercepts_; }
  // Given W, the fitted values at origin() are minus mean() W, plus noise of precision total().
  const Vector& origin() const { return x_origin_; }
  auto mean() const { return mean_.leftCols(n_features); }
  const Matrix& total() const { return total_; }

 private:
  void choose_origin();
  void eliminate_intercepts(const Matrix& total, const Matrix& border);
  void read_shifted(Index first, Index count, NoisyBlock& block) const;

  const RowNoise& noise_;
  Index p_, k_;
  bool fit_intercept_, determines_intercepts_ = true;
  Vector x_origin_, y_origin_;
  Matrix mean_;  // k x (p k + 1), about the origin
  Matrix total_;
  Indices counts_;
  Moments moments_;
};

}  // namespace ridgekit

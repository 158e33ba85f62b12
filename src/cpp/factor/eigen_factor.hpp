#pragma once

#include "factor/factor.hpp"

namespace ridgekit {

// The eigenvectors of a symmetric matrix, which may be indefinite, with the identity as its
// penalty. Where the shifted matrix is singular, it applies the pseudo-inverse.
class EigenFactor final : public Factor {
 public:
  // For every shift, from the upper part of A.
  explicit EigenFactor(Matrix upper);
  // For one shift, from the upper part of D (A + shift I) D with D = diag(scales). Null if that is
  // singular, since its pseudo-inverse would not be that of A + shift I.
  static std::unique_ptr<EigenFactor> of_scaled(Matrix upper, const Vector& scales);

  void solve(const Vector& shifts, MatrixRef columns) const override;
  Matrix quadratic_forms(const Vector& shifts, Matrix columns) const override;
  Inverse inverse(const Penalty&, const Vector& shifts) const override;
  double condition(double shift) const override;

  // One over each eigenvalue, or zero where it is lost in rounding, with a column for each shift.
  Matrix reciprocals(const Vector& shifts) const;
  // For each shift, the part of `row` in the null space; zero if rounding could explain it.
  Matrix null_parts(const Vector& shifts, const Vector& row) const;

 private:
  Matrix vectors_;  // in columns, times D
  Vector values_;
  double rounding_;  // a shifted eigenvalue counts as zero up to this size
  bool includes_shift_ = false;
  double log_scales_ = 0;  // ln |D|
};

}  // namespace ridgekit

// Many shifts of one matrix, for the price of one tridiagonal form.
#pragma once

#include "factor/factor.hpp"
#include "linalg/tridiagonal.hpp"
#include "summary/moments.hpp"

namespace ridgekit {

// A + shift * Penalty = F' (a I + b T) F, with a and b depending on the shift. A positive diagonal
// penalty is its own F'F. Any other takes F from the Cholesky factor at one anchoring shift.
class SpectralFactor final : public Factor {
 public:
  // Null if an anchor is needed and its condition exceeds `limit`.
  static std::unique_ptr<SpectralFactor> of(const Moments& moments, const Penalty& penalty,
                                            double anchor, double limit);
  // From a triangle with R'R = A + anchor * Penalty, which magnifies rounding by `amplification`.
  // If that is less than its condition, as for QR, so is condition(), and only inverses may be
  // used.
  static std::unique_ptr<SpectralFactor> anchored(Matrix r, double amplification,
                                                  const Penalty& penalty, double anchor);
  explicit SpectralFactor(Matrix reduced) : Factor(kTridiagonal), form_(std::move(reduced)) {}

  void solve(const Vector& shifts, MatrixRef columns) const override;
  // Each call finds the eigenvectors.
  Inverse inverse(const Penalty&, const Vector& shifts) const override;
  // Unlike Cholesky's, it sees the columns' scales.
  double condition(double shift) const override;

  // F A F' = diag(data) and F Penalty F' = diag(prior).
  struct Spectrum {
    Matrix root;
    Vector data, prior;
    double log_determinant;          // of (F'F)^-1
    double data_error, prior_error;  // the rounding in each entry
  };
  Spectrum spectrum() const;
  // With F times these columns in place of F, which spares the eigenvectors.
  Spectrum spectrum(Matrix columns) const;

 private:
  Spectrum spectrum_from(const Eigensystem& system) const;

  Tridiagonal form_;
  Vector inverse_scales_;  // of a diagonal F
  double scale_ = 1;       // the unit of shifts: A's largest scaled diagonal entry, or the anchor
  Matrix anchor_factor_;
  double anchor_condition_ = 1;
  bool has_diagonal_penalty_ = false;
};

}  // namespace ridgekit

// Whether coefficients from float32 products keep the promise for float32 X.
#pragma once

#include "summary/data_rows.hpp"
#include "summary/moments.hpp"

namespace ridgekit {

// Probes of the coefficients on the scale of their columns, and of the fitted values.
class CoefficientProbes {
 public:
  // In this order. The bound on the coefficients is the looser of the two, so it needs fewer.
  static constexpr Index kOfScaled = 16, kOfFitted = 24, kCount = kOfScaled + kOfFitted;

  // Reads X once more. The moments need no products.
  CoefficientProbes(const DataRows& rows, const Moments& moments);

  // With a column for each feature.
  const Matrix& matrix() const { return matrix_; }
  Matrix of(const ArrayView& coef) const;

  // The targets to fit again, from the probes of their errors and of the coefficients themselves.
  Indices doubtful(const Matrix& errors, const Matrix& values) const;

 private:
  Matrix matrix_;
};

}  // namespace ridgekit

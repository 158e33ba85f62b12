// Whether coefficients from float32 products keep the promise for float32 X.
#pragma once

#include "summary/data_rows.hpp"
#include "summary/moments.hpp"

namespace ridgekit {

// Probes of the fitted values stacked on a multiple of the scaled coefficients, so that one length
// bounds the errors of both.
class CoefficientProbes {
 public:
  struct Probed {
    Matrix values;
    Vector allowed;  // for the length of each column's error
  };

  // A larger product can afford more, which scatter less.
  static Index count_for(Index side) { return std::clamp<Index>(round_up(side / 48, 8), 16, 48); }

  // Reads X once more. The moments need no products.
  CoefficientProbes(const DataRows& rows, const Moments& moments);

  // Chooses the multiple at which the promises for coefficients like these allow the same length.
  void balance(const ArrayView& coef);

  // With a column for each feature.
  Matrix matrix() const;
  Probed of(const ArrayView& coef) const;

 private:
  Matrix of_scaled(const ArrayView& coef) const;

  Matrix of_fitted_;
  Vector scales_;
  double multiple_ = 0.5;
};

}  // namespace ridgekit

// Leverages from float32 products. A small one needs few digits, since an error is divided by 1
// less it.
#pragma once

#include "select/expansion.hpp"

namespace ridgekit {

class RoundedForms {
 public:
  // Empty unless X is float32, and tall and broad enough to gain. `expansion` must outlive it.
  static std::optional<RoundedForms> of(const Expansion& expansion, Index n_rows);

  // Expansion::forms() of centred rows. Those that their probes put in doubt get it in float64.
  Matrix forms(ConstMatrixRef rows, const Vector& weights) const;

 private:
  explicit RoundedForms(const Expansion& expansion);

  const Expansion& expansion_;
  // The transposed root and the variances, scaled so that the greatest of a direction is 1.
  MatrixOf<float> directions_, shares_;
  // Probes of a row's image under `directions_`, and the same probes of the row itself.
  MatrixOf<float> probes_of_image_;
  Matrix probes_of_row_;
};

}  // namespace ridgekit

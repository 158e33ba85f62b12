// Over a band of neighbouring eigenvalues, the variances 1 / (eigenvalue + shift) of all shifts are
// combinations of a few terms, as in any Cauchy matrix. So a few products give the fits of them
// all.
#pragma once

#include "runtime/array_view.hpp"

namespace ridgekit {

struct VarianceBands {
  // `variances` has a row for each shift. Each entry is kept to this share of its size.
  VarianceBands(const Matrix& variances, double tolerance, Index widest);

  // The multiply-adds for each row and each target.
  double cost() const;

  struct Band {
    Index first;
    Matrix terms;  // in rows
  };
  std::vector<Band> bands;
  Matrix mixture;  // of the terms of all the bands, for each shift
};

// The targets that BandedFits takes at a time: whole register tiles of any scalar.
inline constexpr Index kStripTargets = 96;

// The products along diag(v) seen for every row v of the variances, in float or double.
template <class Scalar>
class BandedFits {
 public:
  BandedFits(const Matrix& along, const Matrix& variances, double tolerance);

  // Row s holds the fits of shift s, with kStripTargets entries for each row of `along`.
  MatrixOf<Scalar> fits(const ArrayView& seen) const;

 private:
  VarianceBands bands_;
  // The columns of `along` times each term of their band, in the order that the tiles read them.
  MatrixOf<Scalar> spread_;
  MatrixOf<Scalar> mixture_;  // padded to whole tiles
};

}  // namespace ridgekit

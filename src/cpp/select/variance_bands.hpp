// Over a band of neighbouring eigenvalues, the variances 1 / (eigenvalue + shift) of all shifts are
// combinations of a few terms, as in any Cauchy matrix. So a few products give the fits of them
// all.
#pragma once

#include "runtime/array_view.hpp"

namespace ridgekit {

class VarianceBands {
 public:
  // `variances` has a row for each shift. Each entry is kept to this share of its size.
  VarianceBands(const Matrix& variances, double tolerance);

  // The multiply-adds of fits(), for each row and each target.
  double cost() const;
  // For each band, its columns of `along` times each of its terms, one below the other.
  std::vector<Matrix> spread(const Matrix& along) const;
  // Row s holds the matrix along diag(variances.row(s)) seen, row after row.
  Matrix fits(const std::vector<Matrix>& spread, const ArrayView& seen) const;

 private:
  struct Band {
    Index first;
    Matrix terms;  // in rows
  };

  std::vector<Band> bands_;
  Matrix mixture_;  // of the terms of all the bands, for each shift
};

}  // namespace ridgekit

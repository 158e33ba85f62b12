#pragma once

#include "select/expansion.hpp"
#include "summary/data_rows.hpp"

namespace ridgekit {

// A block of rows about the mean of a primal system, and their residuals under its fits.
class CentredRows {
 public:
  // `rows` and `expansion` must outlive this. Unless it `expands` the rows, `along` stays empty.
  CentredRows(const DataRows& rows, Index first, Index count, const Moments& moments,
              const Expansion& expansion, bool expands = true);

  double weight(Index i) const { return block_.weight(i); }
  // Of the rotated targets: from the expansion, or from `coef` unless that is empty. A row that was
  // omitted for a NaN gets NaN.
  Matrix residuals(Range scales, const ArrayView& coef = {});

  ConstMatrixRef features() { return block_.features(); }
  ArrayView targets() { return block_.targets(); }

  Expansion::Along along;

 private:
  const Expansion& expansion_;
  RowBlock block_;
  Matrix rotated_;
  bool omits_nan_;
};

// The right side of the normal equations, for each rotated target.
Matrix rotated_cross(const Moments& moments, const Model& model);

}  // namespace ridgekit

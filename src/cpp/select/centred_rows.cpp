#include "select/centred_rows.hpp"

#include "linalg/product.hpp"

namespace ridgekit {

CentredRows::CentredRows(const DataRows& rows, Index first, Index count, const Moments& moments,
                         const Expansion& expansion, bool expands)
    : expansion_(expansion), block_(rows, count), omits_nan_(rows.data().omit_nan) {
  block_.read(first, count);
  if (moments.is_centred) {
    block_.subtract(moments.origin);
    block_.subtract(moments.offset);
  }
  if (expands) along = expansion.along(block_.features());
  if (const Matrix& into = expansion.grid.model.rotation.into; into.size())
    rotated_ = product(block_.targets(), into);
}

Matrix CentredRows::residuals(Range scales, const ArrayView& coef) {
  const ConstMatrixRef y =
      rotated_.size() ? ConstMatrixRef(rotated_) : ConstMatrixRef(block_.targets());
  const Index k = y.cols();
  Matrix found(y.rows(), scales.count * k);
  for (Index i = 0; i < y.rows(); ++i) {
    if (omits_nan_ && weight(i) == 0)
      found.row(i).setConstant(kNaN);
    else if (k == 1)
      found.row(i).setConstant(y(i, 0));
    else
      for (Index c = 0; c < found.cols(); c += k) found.row(i).segment(c, k) = y.row(i);
  }
  if (coef.empty())
    expansion_.add_fit(-1, along, scales, found);
  else
    add_product(-1, block_.features(), coef, found);
  return found;
}

Matrix rotated_cross(const Moments& moments, const Model& model) {
  const Matrix& into = model.rotation.into;
  return into.size() ? product(moments.cross(), into) : Matrix(moments.cross());
}

}  // namespace ridgekit

#include "solve/residuals.hpp"

#include "linalg/product.hpp"
#include "solve/gradient.hpp"

namespace ridgekit {

Vector residual_squares(Design& design, const Columns& columns, ConstMatrixRef coef,
                        const Vector& intercept) {
  const Moments& moments = design.moments();
  const Index p = moments.n_features, k = moments.n_targets;
  Vector of_targets, scale;
  if (columns.rotation.size()) {
    Matrix targets = moments.products.bottomRightCorner(k, k);
    mirror_upper(targets);
    const Matrix rotation = columns.from_targets(Matrix(Matrix::Identity(k, k)));
    of_targets = product(targets, rotation).cwiseProduct(rotation).colwise().sum();
    scale = product(moments.summed_squares.segment(p, k), Matrix(rotation.cwiseAbs2()));
  } else {
    const bool has_own_rows = moments.products.rows() > p;
    of_targets =
        columns.from_targets(has_own_rows ? Vector(moments.products.diagonal().tail(k))
                                          : Vector(moments.centred_squares().segment(p, k)));
    scale = columns.from_targets(moments.summed_squares.segment(p, k));
  }
  add_product(1, moments.summed_squares.head(p), Matrix(coef.cwiseAbs2()), scale);
  Matrix gram = moments.gram(), pull = -2 * columns.from_targets(moments.cross());
  mirror_upper(gram);
  add_product(1, gram, coef, pull);
  Vector squares = of_targets + column_sums(pull.cwiseProduct(coef));
  if (!(squares.array() >= kLeastResidualShare * scale.array()).all()) {
    const Triangle& triangle = design.triangle();
    Matrix misfit = columns.from_targets(triangle.r.rightCols(k));
    add_product(-1, triangle.r.leftCols(p), coef, misfit);
    squares = column_sums(misfit.cwiseAbs2());
    if (triangle.residual_squares.size())
      squares += columns.from_targets(triangle.residual_squares);
  }
  if (intercept.size() == 0) return squares;
  const auto best = intercepts_for(moments, columns, coef);
  for (Index c = 0; c < columns.size(); ++c) {
    const double level = (best[c].high - intercept[c]) + best[c].low;
    squares[c] += moments.total_weight * level * level;
  }
  return squares;
}

}  // namespace ridgekit

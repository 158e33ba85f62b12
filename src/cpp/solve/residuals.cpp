#include "solve/residuals.hpp"

#include "linalg/product.hpp"
#include "runtime/memory.hpp"
#include "solve/gradient.hpp"

namespace ridgekit {

namespace {

// Whether sums from the moments have kept their digits. `scale` is that of the targets' squares.
bool survives_cancellation(const Moments& moments, ConstMatrixRef coef, const Vector& squares,
                           Vector scale) {
  add_product(1, moments.summed_squares.head(coef.rows()), Matrix(coef.cwiseAbs2()), scale);
  return (squares.array() >= kLeastResidualShare * scale.array()).all();
}

}  // namespace

Matrix gram_times(const Moments& moments, ConstMatrixRef coef) {
  Matrix gram = moments.gram();
  mirror_upper(gram);
  return product(gram, coef);
}

Matrix residual_rows(Design& design, const Columns& columns, ConstMatrixRef coef) {
  const Matrix& r = design.triangle().r;
  Matrix rows = columns.from_targets(r.rightCols(design.moments().n_targets));
  add_product(-1, r.leftCols(coef.rows()), coef, rows);
  return rows;
}

Matrix residual_products(Design& design, ConstMatrixRef coef) {
  const Moments& moments = design.moments();
  const Index p = moments.n_features, k = moments.n_targets;
  Matrix products = moments.products.bottomRightCorner(k, k);
  add_product(1, coef.transpose(), Matrix(gram_times(moments, coef) - moments.cross()), products,
              Part::upper);
  add_product(-1, moments.cross().transpose(), coef, products, Part::upper);
  if (survives_cancellation(moments, coef, products.diagonal(),
                            moments.summed_squares.segment(p, k)))
    return products;
  return upper_products(residual_rows(design, {Vector::Zero(k)}, coef));
}

Matrix upper_products(const Matrix& rows) {
  Matrix products = zeros(rows.cols(), rows.cols());
  add_product(1, rows.transpose(), rows, products, Part::upper);
  return products;
}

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
  const Matrix pull = gram_times(moments, coef) - 2 * columns.from_targets(moments.cross());
  Vector squares = of_targets + column_sums(pull.cwiseProduct(coef));
  if (!survives_cancellation(moments, coef, squares, std::move(scale))) {
    squares = column_sums(residual_rows(design, columns, coef).cwiseAbs2());
    if (const Vector& beyond = design.triangle().residual_squares; beyond.size())
      squares += columns.from_targets(beyond);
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

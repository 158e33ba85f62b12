#include "system/residuals.hpp"

#include "data/centred_parts.hpp"
#include "linalg/product.hpp"
#include "runtime/memory.hpp"
#include "summary/data_rows.hpp"
#include "system/gradient.hpp"

namespace ridgekit {

namespace {

// Whether sums from the moments have kept their digits. `scale` is that of the targets' squares.
bool survives_cancellation(const Moments& moments, ConstMatrixRef coef, const Vector& squares,
                           Vector scale) {
  add_product(1, moments.summed_squares.head(coef.rows()), Matrix(coef.cwiseAbs2()), scale);
  return (squares.array() >= kLeastResidualShare * scale.array()).all();
}

// sqrt(M) (Y - X coef) about the means, for a sparse X whose summary has no Gram matrix.
Matrix sparse_residuals(const Summary& summary, const Problems& problems, ConstMatrixRef coef) {
  const DataRows& rows = *summary.source()->given();
  const Moments& moments = summary.moments();
  const Index p = rows.n_features, k = rows.n_targets;
  Matrix y = uninitialised(rows.n_rows, k);
  rows.read_targets(0, y);
  y = (y.rowwise() - moments.origin.segment(p, k)).rowwise() - moments.offset.segment(p, k);
  Matrix residuals = CentredParts(rows.data().x, moments.origin, moments.offset).times(coef);
  y = problems.from_targets(y);
  const Vector roots = rows.all_weights().cwiseSqrt();
  for (Index i = 0; i < y.rows(); ++i)
    for (Index c = 0; c < y.cols(); ++c)
      residuals(i, c) = roots[i] > 0 ? roots[i] * (y(i, c) - residuals(i, c)) : 0;
  return residuals;
}

Vector squares_from_gram(Summary& summary, const Problems& problems, ConstMatrixRef coef) {
  const Moments& moments = summary.moments();
  const Index p = moments.n_features, k = moments.n_targets;
  Vector of_targets, scale;
  if (problems.rotation.size()) {
    Matrix targets = moments.products.bottomRightCorner(k, k);
    mirror_upper(targets);
    const Matrix rotation = problems.from_targets(Matrix(Matrix::Identity(k, k)));
    of_targets = product(targets, rotation).cwiseProduct(rotation).colwise().sum();
    scale = product(moments.summed_squares.segment(p, k), Matrix(rotation.cwiseAbs2()));
  } else {
    const bool has_own_rows = moments.products.rows() > p;
    of_targets =
        problems.from_targets(has_own_rows ? Vector(moments.products.diagonal().tail(k))
                                           : Vector(moments.centred_squares().segment(p, k)));
    scale = problems.from_targets(moments.summed_squares.segment(p, k));
  }
  const Matrix minus_gradient =
      gram_times(moments, coef) - 2 * problems.from_targets(moments.cross());
  Vector squares = of_targets + column_sums(minus_gradient.cwiseProduct(coef));
  if (!survives_cancellation(moments, coef, squares, std::move(scale))) {
    squares = column_sums(residual_rows(summary, problems, coef).cwiseAbs2());
    if (const Vector& beyond = summary.triangle().residual_squares; beyond.size())
      squares += problems.from_targets(beyond);
  }
  return squares;
}

}  // namespace

Matrix whole_gram(const Moments& moments) {
  Matrix gram = moments.gram();
  mirror_upper(gram);
  return gram;
}

Matrix gram_times(const Moments& moments, ConstMatrixRef coef) {
  return product(whole_gram(moments), coef);
}

Matrix residual_rows(Summary& summary, const Problems& problems, ConstMatrixRef coef) {
  const Matrix& r = summary.triangle().r;
  Matrix rows = problems.from_targets(r.rightCols(summary.moments().n_targets));
  add_product(-1, r.leftCols(coef.rows()), coef, rows);
  return rows;
}

Matrix residual_products(Summary& summary, ConstMatrixRef coef) {
  const Moments& moments = summary.moments();
  const Index p = moments.n_features, k = moments.n_targets;
  if (!moments.has_gram())
    return upper_products(sparse_residuals(summary, {Vector::Zero(k)}, coef));
  Matrix products = moments.products.bottomRightCorner(k, k);
  add_product(1, coef.transpose(), Matrix(gram_times(moments, coef) - moments.cross()), products,
              Part::upper);
  add_product(-1, moments.cross().transpose(), coef, products, Part::upper);
  if (survives_cancellation(moments, coef, products.diagonal(),
                            moments.summed_squares.segment(p, k)))
    return products;
  return upper_products(residual_rows(summary, {Vector::Zero(k)}, coef));
}

Matrix upper_products(const Matrix& rows) {
  Matrix products = zeros(rows.cols(), rows.cols());
  add_product(1, rows.transpose(), rows, products, Part::upper);
  return products;
}

Vector residual_squares(Summary& summary, const Problems& problems, ConstMatrixRef coef) {
  return summary.moments().has_gram()
             ? squares_from_gram(summary, problems, coef)
             : column_sums(sparse_residuals(summary, problems, coef).cwiseAbs2());
}

}  // namespace ridgekit

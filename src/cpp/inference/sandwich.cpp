#include "inference/sandwich.hpp"

#include "data/row_noise.hpp"
#include "inference/row_map.hpp"
#include "linalg/cholesky.hpp"
#include "linalg/product.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

// What a semi-definite covariance may differ from its factor's square by, as a correlation.
constexpr double kRoundedCorrelation = 1e-8;

// From rows that act on [x - origin, 1] to rows that act on x, or on [x, 1].
Matrix about_zero(const Matrix& rows, const Vector& origin, bool with_intercept) {
  const Index p = origin.size();
  Matrix moved = rows.leftCols(p + with_intercept);
  if (with_intercept) add_product(-1, rows.leftCols(p), origin.transpose(), moved.rightCols(1));
  return moved;
}

// What E adds to the variance of a row beyond its diagonal.
double between_levels(const LevelSums& levels, const Vector& row) {
  double sum = 0;
  for (Index g = 0; g < std::ssize(levels.weights); ++g) {
    double along = 0, cross = 0;
    for (Index e = levels.starts[g]; e < levels.starts[g + 1]; ++e) {
      const double term = levels.values[e] * row[levels.features[e]];
      cross += term * along;
      along += term;
    }
    sum += 2 * levels.weights[g] * cross;
  }
  return sum;
}

Matrix root_of_covariance(const Matrix& covariance, bool may_be_indefinite) {
  Matrix root = semidefinite_root(covariance);
  if (!may_be_indefinite) return root;
  Matrix left = covariance;
  add_product(-1, root.transpose(), root, left);
  const Vector scales = covariance.diagonal().cwiseSqrt();
  for (Index i = 0; i < left.rows(); ++i)
    if (!(left.row(i).array().abs() <= kRoundedCorrelation * scales[i] * scales.array()).all())
      throw BadInput(
          "the covariance of two ways of clustering gives a negative variance to some combination "
          "of the coefficients, so nothing can be drawn from it; cluster one way");
  return root;
}

}  // namespace

Matrix semidefinite_root(const Matrix& square) {
  Matrix root = square;
  if (!cholesky(root)) return precision_root(square);
  zero_below_diagonal(root);
  return root;
}

void Sandwich::append(const Matrix& rows, double weight) {
  const Index count = rows.rows(), total = root.rows() + count;
  root.conservativeResize(total, Eigen::NoChange);
  weights.conservativeResize(total);
  root.bottomRows(count) = rows;
  weights.tail(count).setConstant(weight);
}

Vector LevelSums::variances(const ArrayView& x) const {
  Indices in_runs(squares.size(), 0);
  for (const Index j : features) in_runs[j] = 1;
  Vector found = Vector::Zero(x.rows), row(x.cols);
  for (Index i = 0; i < x.rows; ++i) {
    Index n_linked = 0;
    x.visit_row(i, [&](Index j, double value) {
      if (squares[j] != 0) found[i] += squares[j] * value * value;
      n_linked += in_runs[j] && value != 0;
    });
    if (n_linked > 1 || i % 64 == 0) check_interrupt();
    if (n_linked < 2) continue;
    x.middle_rows(i, 1).copy_to(row.data(), x.cols);
    found[i] += between_levels(*this, row);
  }
  return found;
}

Vector Sandwich::of_coef() const {
  const Index p = origin.size();
  const Matrix& other = partner.size() ? partner : root;
  Vector variances = levels.squares.size() ? levels.squares : Vector(Vector::Zero(p));
  for (Index i = 0; i < root.rows(); ++i)
    variances += weights[i] * root.row(i).head(p).cwiseProduct(other.row(i).head(p));
  return subtracts ? variances : (variances.array() < 0).select(0, variances);
}

Vector Sandwich::of_predictions(const ArrayView& x) const {
  const Index r = root.rows();
  Matrix both(r + partner.rows(), root.cols());
  both.topRows(r) = root;
  if (partner.size()) both.bottomRows(r) = partner;
  Vector variances = levels.squares.size() ? levels.variances(x) : Vector(Vector::Zero(x.rows));
  RowMap(x, origin, both).for_each([&](Index first, MatrixRef along) {
    for (Index i = 0; i < along.rows(); ++i)
      variances[first + i] += along.row(i).head(r).cwiseProduct(along.row(i).tail(r)).dot(weights);
  });
  return subtracts ? variances : (variances.array() < 0).select(0, variances);
}

Matrix Sandwich::dense(bool with_intercept) const {
  const Index side = origin.size() + with_intercept;
  require_memory(double(side) * (side + 3 * root.rows()), "the covariance matrix",
                 "use coef_std or predict_std, which do not form it");
  const Matrix left = about_zero(root, origin, with_intercept);
  Matrix whole = zeros(side, side);
  if (partner.size()) {
    const Matrix right = weights.asDiagonal() * about_zero(partner, origin, with_intercept);
    add_product(0.5, left.transpose(), right, whole, Part::upper);
    add_product(0.5, right.transpose(), left, whole, Part::upper);
  } else {
    add_product(1, left.transpose(), Matrix(weights.asDiagonal() * left), whole, Part::upper);
  }
  for (Index g = 0; g < std::ssize(levels.weights); ++g) {
    check_interrupt();
    for (Index e = levels.starts[g]; e < levels.starts[g + 1]; ++e) {
      for (Index f = levels.starts[g]; f < e; ++f) {
        const auto [i, j] = std::minmax(levels.features[e], levels.features[f]);
        whole(i, j) += levels.weights[g] * levels.values[e] * levels.values[f];
      }
    }
  }
  whole.diagonal().head(origin.size()) = of_coef();
  mirror_upper(whole);
  return whole;
}

Matrix Sandwich::draw(ConstMatrixRef normals, bool with_intercept) const {
  if (is_square())
    return product(Matrix(normals * weights.cwiseSqrt().asDiagonal()),
                   about_zero(root, origin, with_intercept));
  require_memory(4.0 * root.cols() * root.cols(), "the factor of the covariance matrix",
                 "use coef_std or predict_std, which do not form it");
  const Matrix factor = root_of_covariance(dense(with_intercept), subtracts);
  return product(normals.leftCols(factor.rows()), factor);
}

}  // namespace ridgekit

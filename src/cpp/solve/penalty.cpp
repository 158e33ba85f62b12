#include "solve/penalty.hpp"

#include "linalg/product.hpp"
#include "runtime/memory.hpp"

namespace ridgekit {

void Penalty::add_to(double shift, MatrixRef matrix) const {
  for (Index i = 0; i < size(); ++i)
    for (Index j = i, end = is_diagonal() ? i + 1 : size(); j < end; ++j)
      matrix(i, j) += shift * (*this)(i, j);
}

Matrix Penalty::times(ConstMatrixRef columns) const {
  Matrix result = columns;
  if (is_diagonal()) {
    for (Index i = 0; i < size(); ++i) result.row(i) *= diagonal(i);
    return result;
  }
  const Index p = features_.size();
  if (targets_) {
    const Matrix h = targets_->dense();
    for (Index j = 0; j < p; ++j)
      result.middleRows(j * k_, k_) = product(h, columns.middleRows(j * k_, k_));
  }
  auto by_feature = Matrix::Map(result.data(), p, k_ * columns.cols());
  by_feature = product(features_.dense(), by_feature);
  return result;
}

Matrix Penalty::root() const {
  if (!targets_) return features_.root();
  const Matrix left = features_.root(), right = targets_->root();
  Matrix root = uninitialised(left.rows() * right.rows(), size());
  for (Index i = 0; i < left.rows(); ++i)
    for (Index j = 0; j < left.cols(); ++j)
      root.block(i * right.rows(), j * k_, right.rows(), k_) = left(i, j) * right;
  return root;
}

double Penalty::trace(ConstMatrixRef rows) const {
  if (!is_diagonal()) return product(rows, root().transpose()).squaredNorm();
  const Vector squares = column_sums(rows.cwiseAbs2());
  double sum = 0;
  for (Index j = 0; j < size(); ++j) sum += squares[j] * diagonal(j);
  return sum;
}

}  // namespace ridgekit

#include "model/penalty.hpp"

#include "linalg/product.hpp"
#include "runtime/memory.hpp"

namespace ridgekit {

namespace {

Matrix full_times(const Semidefinite& matrix, ConstMatrixRef columns) {
  if (matrix.sparse_root()) return matrix.sparse_root()->gram_times(columns);
  if (!matrix.is_defined_by_root()) return product(matrix.dense(), columns);
  const Matrix& root = matrix.full_root();
  return product(root.transpose(), product(root, columns));
}

}  // namespace

void Penalty::add_to(double shift, MatrixRef matrix) const {
  if (!targets_ && is_diagonal()) {
    for (Index i = 0, p = size(); i < p; ++i) matrix(i, i) += shift * features_.diagonal(i);
    return;
  }
  if (!targets_) {
    for (Index i = 0, p = size(); i < p; ++i)
      matrix.row(i).segment(i, p - i) += shift * features_.full().row(i).tail(p - i);
    return;
  }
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
    // Row j k + t becomes row t of a wide matrix, so that H acts on all features at once.
    const Index m = columns.cols();
    Matrix by_target(k_, p * m);
    for (Index j = 0; j < p; ++j) by_target.middleCols(j * m, m) = columns.middleRows(j * k_, k_);
    by_target = full_times(*targets_, by_target);
    for (Index j = 0; j < p; ++j) result.middleRows(j * k_, k_) = by_target.middleCols(j * m, m);
  }
  auto by_feature = Matrix::Map(result.data(), p, k_ * columns.cols());
  by_feature = full_times(features_, by_feature);
  return result;
}

const Matrix& Penalty::defining_root(Matrix& storage) const {
  if (!is_defined_by_root()) return storage;
  return targets_ ? storage = root() : features_.full_root();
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

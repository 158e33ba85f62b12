// The matrix types of the core. All are row-major, and float64 unless they say otherwise.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <memory>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace ridgekit {

using Index = Eigen::Index;
template <class Scalar>
using MatrixOf = Eigen::Matrix<Scalar, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Matrix = MatrixOf<double>;
using Vector = Eigen::RowVectorXd;
using MatrixRef = Eigen::Ref<Matrix>;
using ConstMatrixRef = Eigen::Ref<const Matrix>;
using Indices = std::vector<Index>;

inline constexpr double kEpsilon = std::numeric_limits<double>::epsilon();
inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index step) { return ceil_div(a, step) * step; }

// The step that cuts `size` into even pieces of at most `most`, as few as `n_sharing` threads can
// share equally.
constexpr Index even_step(Index size, Index most, Index n_sharing = 1) {
  return ceil_div(size, round_up(ceil_div(size, most), n_sharing));
}

inline Indices index_range(Index size) {
  Indices indices(size);
  std::iota(indices.begin(), indices.end(), Index{0});
  return indices;
}

// Row by row, which Eigen's colwise() does not do for row-major matrices.
template <class Derived>
Vector column_sums(const Eigen::MatrixBase<Derived>& matrix) {
  Vector sums = Vector::Zero(matrix.cols());
  for (Index i = 0; i < matrix.rows(); ++i) sums += matrix.row(i);
  return sums;
}

inline Matrix take_rows(ConstMatrixRef from, std::span<const Index> rows) {
  Matrix taken(std::ssize(rows), from.cols());
  for (Index i = 0; i < taken.rows(); ++i) taken.row(i) = from.row(rows[i]);
  return taken;
}

inline void put_rows(ConstMatrixRef from, std::span<const Index> rows, MatrixRef into) {
  for (Index i = 0; i < from.rows(); ++i) into.row(rows[i]) = from.row(i);
}

inline Matrix take_columns(ConstMatrixRef from, std::span<const Index> columns) {
  Matrix taken(from.rows(), std::ssize(columns));
  for (Index i = 0; i < from.rows(); ++i)
    for (Index c = 0; c < taken.cols(); ++c) taken(i, c) = from(i, columns[c]);
  return taken;
}

inline void put_columns(ConstMatrixRef from, std::span<const Index> columns, MatrixRef into) {
  for (Index i = 0; i < from.rows(); ++i)
    for (Index c = 0; c < from.cols(); ++c) into(i, columns[c]) = from(i, c);
}

}  // namespace ridgekit

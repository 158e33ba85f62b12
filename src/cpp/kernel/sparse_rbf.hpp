// The Gaussian kernel between two sets of sparse rows, computed a block at a time.
#pragma once

#include <Eigen/SparseCore>

#include "runtime/array_view.hpp"

namespace ridgekit {

class SparseRbf final : public LazyMatrix {
 public:
  using Rows = Eigen::SparseMatrix<double, Eigen::RowMajor, Index>;

  // Each row's entries must be sorted and distinct. Otherwise as for KernelMatrix.
  SparseRbf(Rows x, Rows z, double gamma, double floor);

  void copy_block(Index row, Index col, MatrixRef out) const override;

 private:
  Rows x_, z_, z_columns_;
  Vector z_squares_;
  double gamma_, least_exponent_;
};

}  // namespace ridgekit

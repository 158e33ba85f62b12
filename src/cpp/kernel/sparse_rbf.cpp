#include "kernel/sparse_rbf.hpp"

#include "kernel/kernel_matrix.hpp"
#include "runtime/errors.hpp"

namespace ridgekit {

SparseRbf::SparseRbf(Rows x, Rows z, double gamma, double floor)
    : LazyMatrix(x.rows(), z.rows()),
      z_columns_(z.transpose()),
      z_squares_(z.rows()),
      gamma_(gamma),
      least_exponent_(least_exponent_for(floor)) {
  if (!x.coeffs().allFinite() || !z.coeffs().allFinite()) throw BadInput("X holds NaN or infinity");
  x_.swap(x);
  z_.swap(z);
  for (Index j = 0; j < cols; ++j) z_squares_[j] = z_.row(j).squaredNorm();
}

void SparseRbf::copy_block(Index row, Index col, MatrixRef out) const {
  const Index *starts = z_columns_.outerIndexPtr(), *centres = z_columns_.innerIndexPtr();
  const double* values = z_columns_.valuePtr();
  out.setZero();
  for (Index i = 0; i < out.rows(); ++i) {
    double own = 0;
    for (Rows::InnerIterator entry(x_, row + i); entry; ++entry) {
      own += entry.value() * entry.value();
      const Index end = starts[entry.col() + 1];
      for (Index at = std::lower_bound(centres + starts[entry.col()], centres + end, col) - centres;
           at < end && centres[at] < col + out.cols(); ++at)
        out(i, centres[at] - col) -= 2 * entry.value() * values[at];
    }
    for (Index j = 0; j < out.cols(); ++j) {
      const double terms = own + z_squares_[col + j];
      if (!((out(i, j) += terms) > kLeastDistanceShare * terms))
        out(i, j) = (x_.row(row + i) - z_.row(col + j)).squaredNorm();
    }
    exponentiate_distances(gamma_, least_exponent_, &out(i, 0), out.cols());
  }
}

}  // namespace ridgekit

// S, the kernel with its rows and columns times the roots of the weights, kept to refine against.
// It is a triangle, so with a float32 factor it takes no more room than a float64 factor.
#pragma once

#include "runtime/array_view.hpp"

namespace ridgekit {

class KernelTriangle {
 public:
  KernelTriangle(const ArrayView& kernel, const Vector& roots);

  // From the diagonal on.
  Eigen::Map<const Vector> row(Index i) const;
  Matrix times(const Matrix& columns) const;

  Vector diagonal;
  double norm;  // Frobenius's, or up to sqrt(2) times that

 private:
  // Some rows of the matrix, from the diagonal on.
  Eigen::Map<Matrix> band(Index number) const;

  Matrix values_;
};

}  // namespace ridgekit

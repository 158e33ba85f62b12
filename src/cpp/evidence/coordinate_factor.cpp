#include "evidence/coordinate_factor.hpp"

#include "linalg/product.hpp"

namespace ridgekit {

void CoordinateFactor::solve(const Vector& shifts, MatrixRef columns) const {
  Matrix rows = transpose_of(columns);
  penalties_.to_coordinates(rows, index_range(rows.cols()));
  columns = rows.transpose();
  inner_->solve(shifts, columns);
  rows = columns.transpose();
  penalties_.to_features(rows);
  columns = rows.transpose();
}

Inverse CoordinateFactor::inverse(const Penalty& penalty, const Vector& shifts) const {
  const Semidefinite unused(penalty.size());
  Inverse inverse = inner_->inverse(Penalty(unused), shifts);
  penalties_.to_features(inverse.root);
  inverse.log_determinant.array() -= penalties_.log_basis;
  double trace = penalty.trace(inverse.root);
  // Eliminated levels are their own coordinates.
  for (Index j = 0; j < inverse.diagonal.size(); ++j)
    if (penalty.diagonal(j) > 0) trace += inverse.diagonal[j] * penalty.diagonal(j);
  inverse.prior_share = trace * shifts;
  return inverse;
}

}  // namespace ridgekit

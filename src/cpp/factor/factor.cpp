#include "factor/factor.hpp"

#include "linalg/product.hpp"
#include "linalg/qr.hpp"
#include "linalg/triangular.hpp"
#include "runtime/memory.hpp"

namespace ridgekit {

Matrix Inverse::quadratic_forms(const ArrayView& rows) const {
  Matrix along = product(rows, root.transpose());
  along = along.cwiseAbs2();
  return product(along, variances);
}

Matrix Factor::quadratic_forms(const Vector& shifts, Matrix columns) const {
  Matrix forms(columns.cols(), shifts.size());
  for (Index s = 0; s < shifts.size(); ++s) {
    Matrix solved = columns;
    solve(Vector::Constant(columns.cols(), shifts[s]), solved);
    forms.col(s) = column_sums(solved.cwiseProduct(columns));
  }
  return forms;
}

Matrix Factor::inverse_root(ConstMatrixRef r) const {
  if (!is_orthogonal()) return inverse_transposed(r);
  // Each row must solve R x = e, or its products with the design's rows would square the condition.
  Matrix inverse = Matrix::Identity(r.rows(), r.rows());
  if (inverse.size()) solve_upper(r, inverse);
  return transpose_of(inverse);
}

Inverse Factor::inverse_of_triangle(ConstMatrixRef r, const Penalty& penalty, const Vector& shifts,
                                    const Indices* columns) const {
  const double shift = shifts[0];
  require_memory(2.0 * r.rows() * penalty.size(), "an inverse for each distinct alpha",
                 "use fewer alphas or features");
  Inverse inverse{};
  inverse.root = inverse_root(r);
  if (columns) {
    Matrix root = zeros(r.rows(), penalty.size());
    put_columns(inverse.root, *columns, root);
    inverse.root = std::move(root);
  }
  inverse.null.resize(0, penalty.size());
  inverse.variances.setOnes(r.rows(), shifts.size());
  inverse.log_determinant.setConstant(shifts.size(), log_gram_determinant(r));
  inverse.prior_share.setConstant(shifts.size(),
                                  shift > 0 ? shift * penalty.trace(inverse.root) : 0);
  inverse.amplification = amplification(shift);
  return inverse;
}

}  // namespace ridgekit

#include "linalg/null_space.hpp"

#include "linalg/column_basis.hpp"
#include "linalg/product.hpp"
#include "linalg/qr.hpp"
#include "linalg/triangular.hpp"
#include "runtime/memory.hpp"

namespace ridgekit {

void clear_noise(MatrixRef rows, const Vector& norms, double noise) {
  for (auto row : rows.rowwise()) {
    const Vector shares = row.cwiseAbs().cwiseProduct(norms);
    row = (shares.array() > noise * shares.maxCoeff()).select(row, 0);
  }
}

Matrix reduced_null_rows(Matrix columns, const Vector& norms, double noise) {
  const double size = (norms.asDiagonal() * columns).cwiseAbs().maxCoeff();
  const Vector scales = (norms.array() > 0).select(size * norms.cwiseInverse(), 0);
  const ColumnBasis pivots(std::move(columns), scales, noise);
  Matrix rows = zeros(pivots.rank(), norms.size());
  for (Index i = 0; i < rows.rows(); ++i) rows(i, pivots.basis()[i]) = 1;
  pivots.impose_dependence(rows);
  clear_noise(rows, norms, noise);
  return rows;
}

NullSpace::NullSpace(Matrix independent_rows) : rows_(std::move(independent_rows)) {
  if (rows_.rows() > 0) triangle_ = triangle_of(rows_.transpose());
}

double NullSpace::condition() const {
  return rows_.rows() > 1 ? scaled_inverse_norm(triangle_, rows_.rowwise().norm(), 0) : 1;
}

// Normal equations keep vectors on different features apart, and repeating them removes the
// rounding of a large move.
void NullSpace::remove_from(MatrixRef columns, const Matrix& origin) const {
  for (int pass = 0; pass < 3 && rows_.rows() > 0; ++pass) {
    Matrix amounts =
        origin.size() ? product(rows_, Matrix(columns - origin)) : product(rows_, columns);
    solve_factored(triangle_, amounts);
    add_product(-1, rows_.transpose(), amounts, columns);
  }
}

}  // namespace ridgekit

#include "factor/eigen_factor.hpp"

#include "linalg/product.hpp"
#include "linalg/tridiagonal.hpp"
#include "summary/moments.hpp"

namespace ridgekit {

EigenFactor::EigenFactor(Matrix upper) : Factor(kEigen) {
  const Index n = upper.rows();
  mirror_upper(upper);
  // Reflections square the entries, so these must be near 1.
  const double scale = std::max(upper.cwiseAbs().maxCoeff(), kLeastSquare);
  upper /= scale;
  auto [values, vectors] = Tridiagonal(std::move(upper)).eigensystem();
  vectors_ = std::move(vectors);
  values_ = scale * values;
  rounding_ = rank_threshold(n, n) * values_.cwiseAbs().maxCoeff();
}

std::unique_ptr<EigenFactor> EigenFactor::of_scaled(Matrix upper, const Vector& scales) {
  auto factor = std::make_unique<EigenFactor>(std::move(upper));
  if (!(factor->values_.cwiseAbs().minCoeff() > factor->rounding_)) return {};
  factor->vectors_.array().colwise() *= scales.transpose().array();
  factor->includes_shift_ = true;
  factor->log_scales_ = scales.array().log().sum();
  return factor;
}

Matrix EigenFactor::reciprocals(const Vector& shifts) const {
  Matrix found(values_.size(), shifts.size());
  for (Index c = 0; c < shifts.size(); ++c) {
    const Eigen::ArrayXd totals = values_.transpose().array() + (includes_shift_ ? 0 : shifts[c]);
    found.col(c) = (totals.abs() > rounding_).select(totals.inverse(), 0);
  }
  return found;
}

void EigenFactor::solve(const Vector& shifts, MatrixRef columns) const {
  const Matrix along = product(vectors_.transpose(), columns).cwiseProduct(reciprocals(shifts));
  columns = product(vectors_, along);
}

Matrix EigenFactor::quadratic_forms(const Vector& shifts, Matrix columns) const {
  columns = product(vectors_.transpose(), columns).cwiseAbs2();
  return product(columns.transpose(), reciprocals(shifts));
}

Inverse EigenFactor::inverse(const Penalty&, const Vector& shifts) const {
  Inverse inverse{};
  inverse.root = transpose_of(vectors_);
  const Matrix& variances = inverse.variances = reciprocals(shifts);
  Indices lost = index_range(values_.size());
  std::erase_if(lost, [&](Index i) { return (variances.row(i).array() != 0).all(); });
  inverse.null = take_rows(inverse.root, lost);
  inverse.log_determinant =
      -column_sums(variances.array().abs().log().matrix()).array() - 2 * log_scales_;
  const Vector squares = inverse.root.rowwise().squaredNorm();
  inverse.prior_share = product(squares, variances).cwiseProduct(shifts);
  for (const double shift : shifts)
    inverse.amplification = std::max(inverse.amplification, condition(shift));
  return inverse;
}

double EigenFactor::condition(double shift) const {
  const Matrix sizes = reciprocals(Vector::Constant(1, shift)).cwiseAbs();
  return std::max(sizes.maxCoeff() / (sizes.array() > 0).select(sizes, kInfinity).minCoeff(), 1.0);
}

Matrix EigenFactor::null_parts(const Vector& shifts, const Vector& row) const {
  const Matrix along = product(vectors_.transpose(), row.transpose()),
               variances = reciprocals(shifts);
  Matrix parts = (variances.array() == 0).select(along.replicate(1, shifts.size()), 0);
  for (Index c = 0; c < parts.cols(); ++c) {
    const double seen = variances.col(c).cwiseAbs().dot(along.col(0).cwiseAbs2());
    if (!(parts.col(c).squaredNorm() > rounding_ * seen)) parts.col(c).setZero();
  }
  return product(vectors_, parts);
}

}  // namespace ridgekit

#include "factor/qr_factor.hpp"

#include "linalg/cholesky.hpp"
#include "linalg/jacobi.hpp"
#include "linalg/product.hpp"
#include "linalg/qr.hpp"
#include "linalg/triangular.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "summary/data_rows.hpp"

namespace ridgekit {
namespace {

// A bound on the inverse's norm that stays this far below singular needs no new estimate.
constexpr double kInverseNormMargin = 1e4;

// Also gives the estimate of the scaled inverse's norm by which it decides.
std::unique_ptr<ColumnBasis> basis_if_deficient(ConstMatrixRef triangle, const Vector& norms,
                                                double threshold, double* inverse_norm = nullptr) {
  const double singular = 1 / (threshold * threshold),
               found = scaled_inverse_norm(triangle, norms, singular);
  if (inverse_norm) *inverse_norm = found;
  if (found < singular) return nullptr;
  // The basis judges one column at a time, which can overrate the least singular value by sqrt(p).
  for (;; threshold *= 2) {
    auto basis = std::make_unique<ColumnBasis>(transpose_of(triangle), norms, threshold);
    if (basis->rank() < triangle.rows()) return basis;
  }
}

// Of R'R with unit columns.
double condition_of_triangle(ConstMatrixRef r) {
  Vector squares = Vector::Zero(r.rows());
  for (Index i = 0; i < r.rows(); ++i) squares += r.row(i).cwiseAbs2();
  return r.rows() ? r.rows() * scaled_inverse_norm(r, squares.cwiseSqrt(), 0) : 1;
}

// Throws BadInput for a column whose squares underflow although it varies.
void require_no_faint_column(const Summary& summary, const Penalty& penalty, double shift) {
  const Moments& moments = summary.moments();
  Indices faint;
  for (Index j = 0; j < moments.n_features; ++j)
    if (moments.summed_squares[j] + shift * penalty.diagonal(j) < kLeastSquare) faint.push_back(j);
  if (summary.source()) return require_constant(*summary.source(), moments, faint);
  for (const Index j : faint)
    if (moments.summed_squares[j] > 0)
      throw out_of_range("column " + std::to_string(j) + " of X", "too small");
}

Vector norms_with_prior(const Vector& squares, const Penalty& penalty, double shift) {
  return Vector::NullaryExpr(
      penalty.size(), [&](Index j) { return std::sqrt(squares[j] + shift * penalty.diagonal(j)); });
}

// Only the prior sees a constant feature, so its mean is kept out of the targets' rounding.
Matrix mean_without(Matrix prior_mean, const Indices& constant_features) {
  if (prior_mean.size())
    for (const Index j : constant_features) prior_mean.row(j).setZero();
  return prior_mean;
}

// Several times what rounding to float32 leaves of a combination of unit columns that was zero.
constexpr double kSingleRounding = 0x1p-21;

bool has_single_rows(const Summary& summary) {
  const DataRows* const rows = summary.source() ? summary.source()->given() : nullptr;
  if (!rows) return summary.had_single_rows();
  const ArrayView& x = rows->data().x;
  return x.type == ScalarType::float32 && (!x.lazy || x.is_sparse());
}

// Splines add up to the intercept, but float32 ones only to their rounding, and a difference
// penalty would leave the fit free to follow that noise. So where the design sees no more than
// rounding of a direction that `root` annuls, this makes the design's `system` annul it too. True
// if there is one.
bool annul_single_rounding(const Moments& moments, const Matrix& root, double threshold,
                           Matrix& system) {
  const Index p = root.cols();
  const Vector lengths = moments.centred_squares().head(p).cwiseSqrt();
  const double least = (lengths.array() > 0).select(lengths, kInfinity).minCoeff();
  if (root.rows() == p || least == kInfinity) return false;
  const Vector norms = lengths.cwiseMax(least), sizes = column_sums(root.cwiseAbs2()).cwiseSqrt();
  Matrix null = ColumnBasis(transpose_of(root), sizes, threshold).null_rows();
  const Index count = null.rows();
  solve_upper_transposed(triangle_of(Matrix(null * norms.asDiagonal()).transpose()), null);
  // What the design makes of each direction, beside the direction in unit columns.
  Matrix rows(count, 2 * p);
  rows << product(null, system.leftCols(p).transpose()), null * norms.asDiagonal();
  constexpr double kLimit = 1 / (kSingleRounding * kSingleRounding);
  const Matrix seen_triangle = triangle_of(rows.leftCols(p).transpose());
  if (scaled_inverse_norm(seen_triangle, Vector::Ones(count), kLimit) < kLimit) return false;
  nearly_orthogonalise_rows(rows, p, kInfinity);
  orthogonalise_rows(rows, p);
  const Vector varies_or_is_tied = (lengths.array() > 0 || sizes.array() > 0).select(norms, 0);
  Matrix changed;
  for (Index i = 0; i < count; ++i) {
    const double seen = rows.row(i).head(p).norm();
    if (!(seen > threshold && seen <= kSingleRounding)) continue;
    if (changed.size() == 0) changed = system;
    const Vector shares = rows.row(i).tail(p).cwiseProduct(varies_or_is_tied);
    add_product(-1, rows.row(i).head(p).transpose(), shares, changed.leftCols(p));
  }
  if (changed.size() == 0) return false;
  system.setZero();
  absorb_rows(changed, system);
  return true;
}

}  // namespace

void annul_common_null_space(Summary& summary, const Penalty& penalty, double threshold,
                             Matrix& root) {
  const Index p = penalty.size();
  const Vector squares = summary.moments().raw_squares.head(p),
               diagonal = Vector::NullaryExpr(p, [&](Index j) { return penalty.diagonal(j); });
  // At this shift, no column of the design hides the penalty's.
  const double shift = (diagonal.array() > 0).select(squares.cwiseQuotient(diagonal), 0).maxCoeff();
  if (!(shift > 0 && shift * diagonal.maxCoeff() < kGreatestSquare)) return;
  const auto entry = [&](Index i, Index j) {
    return diagonal[i] > 0 ? std::sqrt(shift / diagonal[i]) * penalty(i, j) : 0;
  };
  Matrix stacked = summary.triangle().r.topLeftCorner(p, p);
  absorb_rows(Matrix(Matrix::NullaryExpr(p, p, entry)), stacked);
  if (const auto basis =
          basis_if_deficient(stacked, (squares + shift * diagonal).cwiseSqrt(), threshold))
    basis->impose_dependence(root);
}

QrFactor::QrFactor(Summary& summary, const Penalty& penalty, double shift, const Problems* fitted,
                   const RankRule* rule)
    : Factor(kQr) {
  const Moments& moments = summary.moments();
  const Index p = moments.n_features, m = fitted ? fitted->size() : 0;
  require_no_faint_column(summary, penalty, shift);
  const double threshold = rule ? rule->threshold : rank_threshold(moments.n_samples, p);
  raw_norms_ = norms_with_prior(rule ? rule->raw_squares : moments.raw_squares, penalty, shift);

  const Matrix& r = summary.triangle().r;
  system_ = uninitialised(p, p + m);
  system_.leftCols(p) = r.topLeftCorner(p, p);
  if (fitted) system_.rightCols(m) = fitted->from_targets(r.topRightCorner(p, moments.n_targets));
  for (Index j = 0; j < p; ++j)
    if (moments.summed_squares[j] == 0) constant_features_.push_back(j);
  const Matrix mean = fitted ? mean_without(fitted->prior_mean, constant_features_) : Matrix();
  if (shift > 0) {
    Matrix root = penalty.root();
    const bool is_annulled = !penalty.is_diagonal() && has_single_rows(summary) &&
                             annul_single_rounding(moments, root, threshold, system_);
    if (!is_annulled && penalty.has_rounded_null_space())
      annul_common_null_space(summary, penalty, threshold, root);
    Matrix prior_rows = zeros(root.rows(), p + m);
    prior_rows.leftCols(p) = std::sqrt(shift) * root;
    if (mean.size()) add_product(1, prior_rows.leftCols(p), mean, prior_rows.rightCols(m));
    absorb_rows(prior_rows, system_);
  }

  basis_ = basis_if_deficient(triangle(), raw_norms_, threshold, &inverse_norm_);
  if (basis_) method = kPivotedQr;
  rank = basis_ ? basis_->rank() : p;
  condition_ =
      basis_ ? condition_of_triangle(basis_->triangle()) : condition_of_triangle(triangle());
  if (fitted) solve_fitted(*fitted, mean);
}

QrFactor::QrFactor(QrFactor& earlier, bool is_spent, ConstMatrixRef rows, const Summary& summary,
                   const Penalty& penalty, const Problems& fitted)
    : Factor(kQr), system_(is_spent ? std::move(earlier.system_) : earlier.system_) {
  const Moments& moments = summary.moments();
  const Index p = moments.n_features, m = fitted.size();
  require_no_faint_column(summary, penalty, fitted.shifts[0]);
  for (const Index j : earlier.constant_features_) {
    if (moments.summed_squares[j] == 0)
      constant_features_.push_back(j);
    else if (fitted.prior_mean.size())
      add_product(1, system_.col(j).head(j + 1), fitted.prior_mean.row(j),
                  system_.topRightCorner(j + 1, m));
  }
  Matrix added(rows.rows(), p + m);
  added << rows.leftCols(p), fitted.from_targets(rows.rightCols(moments.n_targets));
  absorb_rows(added, system_);

  // Rows only raise singular values, so the scaled inverse grows by no more than the norms do.
  raw_norms_ = norms_with_prior(moments.raw_squares, penalty, fitted.shifts[0]);
  inverse_norm_ =
      earlier.inverse_norm_ * raw_norms_.cwiseQuotient(earlier.raw_norms_).cwiseAbs2().maxCoeff();
  const double threshold = rank_threshold(moments.n_samples, p);
  if (!(kInverseNormMargin * inverse_norm_ * threshold * threshold < 1))
    basis_ = basis_if_deficient(triangle(), raw_norms_, threshold, &inverse_norm_);
  if (basis_) method = kPivotedQr;
  rank = basis_ ? basis_->rank() : p;
  condition_ = p * inverse_norm_;
  solve_fitted(fitted, mean_without(fitted.prior_mean, constant_features_));
}

QrFactor::QrFactor(Matrix triangle, const ArrayView& rows)
    : Factor(kQr), system_(std::move(triangle)), condition_(kInfinity), inverse_norm_(kInfinity) {
  absorb_rows(rows, system_);
}

void QrFactor::solve_fitted(const Problems& fitted, const Matrix& mean) {
  coefficients_ = system_.rightCols(fitted.size());
  if (basis_)
    coefficients_ = basis_->least_squares(coefficients_, 0, mean);
  else
    solve_upper(triangle(), coefficients_);
  if (mean.size()) coefficients_ += fitted.prior_mean - mean;
}

void QrFactor::solve(const Vector&, MatrixRef columns) const {
  if (!basis_) return solve_factored(triangle(), columns);
  basis_->solve_normal_equations(columns);
  columns = basis_->shortest_equivalent(columns);
}

Matrix QrFactor::unpenalised_null_rows(const Penalty& penalty, double shift) const {
  Matrix null = null_rows();
  Indices free;
  bool has_penalised_part = false;
  for (Index j = 0; j < null.cols(); ++j) {
    if (shift * penalty.diagonal(j) == 0)
      free.push_back(j);
    else
      has_penalised_part |= !null.col(j).isZero(0);
  }
  if (!has_penalised_part || std::ssize(free) < null.rows()) return null;
  const Vector norms = take_columns(raw_norms_, free);
  const ColumnBasis of_free(transpose_of(take_columns(triangle(), free)), norms,
                            basis_->threshold());
  if (std::ssize(of_free.dependent()) != null.rows()) return null;
  null.setZero();
  put_columns(of_free.null_rows(norms), free, null);
  return null;
}

Inverse QrFactor::inverse(const Penalty& penalty, const Vector& shifts) const {
  if (!basis_) return inverse_of_triangle(triangle(), penalty, shifts);
  Inverse inverse = inverse_of_triangle(basis_->triangle(), penalty, shifts, &basis_->basis());
  inverse.null = unpenalised_null_rows(penalty, shifts[0]);
  // A leverage of 1 cannot be told from one just below it.
  inverse.amplification = kInfinity;
  return inverse;
}

}  // namespace ridgekit

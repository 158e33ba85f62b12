#include "linalg/semidefinite.hpp"

#include "linalg/cholesky.hpp"
#include "linalg/product.hpp"
#include "linalg/qr.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"

namespace ridgekit {
namespace {

// What rounding leaves of a zero pivot when the diagonal is 1.
double zero_pivot(Index size) { return 32 * kEpsilon * size; }

double epsilon_of(ScalarType type) {
  if (type == ScalarType::float16) return 0x1p-10;
  return type == ScalarType::float32 ? 0x1p-23 : kEpsilon;
}

void symmetrise(Matrix& a, double epsilon, const std::string& name) {
  const Vector scales = a.diagonal().cwiseAbs().cwiseSqrt();
  // An inverse is asymmetric by its condition times epsilon.
  const double slack = std::cbrt(epsilon), noise = epsilon * a.rows() * a.diagonal().maxCoeff();
  for (Index i = 0; i < a.rows(); ++i) {
    for (Index j = i + 1; j < a.rows(); ++j) {
      if (std::abs(a(i, j) - a(j, i)) > std::max(slack * scales[i] * scales[j], noise))
        throw bad_value(name, a(i, j), i, j,
                        "it must be symmetric, but the mirror entry is " + format_number(a(j, i)));
      a(i, j) = a(j, i) = a(i, j) + (a(j, i) - a(i, j)) / 2;
    }
  }
}

std::optional<Matrix> root_within(const Matrix& a, const Vector& scales, double slack) {
  const Vector inverse = (scales.array() > 0).select(scales.cwiseInverse(), 0);
  Matrix scaled = inverse.asDiagonal() * a * inverse.asDiagonal();
  for (Index i = 0; i < a.rows(); ++i)
    if (scales[i] == 0 && !a.row(i).isZero(0)) return {};
  const Matrix root = pivoted_cholesky(scaled, zero_pivot(a.rows()));
  add_product(-1, root.transpose(), root, scaled);
  if (!(scaled.array().abs() <= slack).all()) return {};
  return root * scales.asDiagonal();
}

}  // namespace

Semidefinite::Semidefinite(const ArrayView& values, Index size, const std::string& name, Need need)
    : size_(size) {
  if (values.empty()) return;
  const bool is_vector = values.rows == 1;
  require_memory(4.0 * values.rows * values.cols, name.c_str(), "pass a diagonal one as a vector");
  Matrix a = values.to_matrix();
  if (!a.allFinite()) {
    const Entry bad = *find_entry(a, [](double value) { return !std::isfinite(value); });
    throw bad_value(name, bad.value, is_vector ? kNoIndex : bad.row, bad.col, "it must be finite");
  }
  const std::string needed =
      need == Need::definite ? "positive definite" : "positive semi-definite";
  diagonal_ = is_vector ? Vector(a.row(0)) : Vector(a.diagonal());
  if (is_vector || (a.array() != 0).count() == (diagonal_.array() != 0).count()) {
    for (Index i = 0; i < size; ++i)
      if (need == Need::definite ? diagonal_[i] <= 0 : diagonal_[i] < 0)
        throw bad_value(name, diagonal_[i], is_vector ? kNoIndex : i,
                        is_vector && values.col_stride == 0 ? kNoIndex : i, "it must be " + needed);
    return;
  }
  const double epsilon = epsilon_of(values.type);
  symmetrise(a, epsilon, name);
  full_ = std::move(a);
  if (!find_root(std::sqrt(epsilon), need))
    throw BadInput(name + " must be " + needed + ", but it has a negative " +
                   (need == Need::definite ? "or zero eigenvalue" : "eigenvalue"));
}

bool Semidefinite::find_root(double slack, Need need) {
  diagonal_ = full_.diagonal().cwiseMax(0);
  const Vector scales = diagonal_.cwiseSqrt();
  const double singular = 1 / (need == Need::definite ? kEpsilon : zero_pivot(size_));
  root_ = full_;
  if (cholesky_with_condition(root_, scales, singular) < singular) {
    zero_below_diagonal(root_);
    return true;
  }
  if (need == Need::definite) return false;
  std::optional<Matrix> root = root_within(full_, scales, slack);
  // A diagonal entry that is itself rounding noise is no scale for its row.
  if (!root)
    root = root_within(full_, Vector::Constant(size_, scales.maxCoeff()),
                       zero_pivot(size_) * slack * slack / kEpsilon);
  if (root) root_ = std::move(*root);
  return root.has_value();
}

Index Semidefinite::rank() const {
  if (is_identity()) return size_;
  return is_diagonal() ? (diagonal_.array() > 0).count() : root_.rows();
}

bool Semidefinite::operator==(const Semidefinite& other) const {
  if (size_ != other.size_ || is_diagonal() != other.is_diagonal()) return false;
  for (Index i = 0; i < size_; ++i)
    if (diagonal(i) != other.diagonal(i)) return false;
  return is_diagonal() || full_ == other.full_;
}

Matrix Semidefinite::dense() const {
  if (!is_diagonal()) return full_;
  Matrix a = zeros(size_, size_);
  for (Index i = 0; i < size_; ++i) a(i, i) = diagonal(i);
  return a;
}

Matrix Semidefinite::root() const {
  if (!is_diagonal()) return root_;
  Matrix root = zeros(rank(), size_);
  for (Index i = 0, row = 0; i < size_; ++i)
    if (diagonal(i) > 0) root(row++, i) = std::sqrt(diagonal(i));
  return root;
}

Semidefinite Semidefinite::scaled(const Vector& factors) const {
  Semidefinite result(size_);
  result.diagonal_ = is_identity() ? factors : Vector(diagonal_.cwiseProduct(factors));
  if (is_diagonal()) return result;
  const Vector roots = factors.cwiseSqrt();
  result.full_ = roots.asDiagonal() * full_ * roots.asDiagonal();
  result.root_ = root_ * roots.asDiagonal();
  // Zero factors can lower the rank.
  if (factors.minCoeff() == 0) result.find_root(kInfinity, Need::semidefinite);
  return result;
}

double Semidefinite::log_determinant() const {
  if (is_diagonal()) return diagonal_.unaryExpr([](double value) { return std::log(value); }).sum();
  return rank() < size_ ? -kInfinity : log_gram_determinant(triangle_of(root_));
}

Semidefinite Semidefinite::pick(const Indices& indices) const {
  Semidefinite part(std::ssize(indices));
  if (!is_identity()) part.diagonal_ = take_columns(diagonal_, indices);
  return part;
}

}  // namespace ridgekit

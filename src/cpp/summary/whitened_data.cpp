#include "summary/whitened_data.hpp"

#include "linalg/cholesky.hpp"
#include "linalg/product.hpp"
#include "linalg/qr.hpp"
#include "linalg/semidefinite.hpp"
#include "linalg/triangular.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "summary/autoregression.hpp"
#include "summary/moments.hpp"

namespace ridgekit {
namespace {

// A column gets an origin where this many rows put its mean at this multiple of its spread.
constexpr Index kOriginProbes = 16;
constexpr double kSwampingMean = 64;

Matrix checked_block(const ArrayView& covariance, const Indices& kept) {
  const Index n = covariance.rows, m = std::ssize(kept);
  if (const auto bad = find_entry(covariance, [](double x) { return !std::isfinite(x); }, true))
    throw bad_value("sample_covariance", bad->value, bad->row, bad->col, "values must be finite");
  require_memory(double(n) * n + (m < n ? 2.0 * m * n : 0), "the factor of sample_covariance",
                 "use AR1, or fewer rows");
  Matrix whole = covariance.to_matrix();
  symmetrise(whole, covariance.type, "sample_covariance");
  return m < n ? take_columns(take_rows(whole, kept), kept) : std::move(whole);
}

// By the inverse of a Cholesky factor. With an intercept, a reflection then turns the whitened
// constant column back into a constant one.
class MatrixWhitening final : public Whitening {
 public:
  MatrixWhitening(const ArrayView& covariance, const Vector& given, bool fit_intercept) {
    for (Index i = 0; i < given.size(); ++i)
      if (given[i] > 0) kept_.push_back(i);
    const Index m = std::ssize(kept_);
    if (m == 0) throw NoData();
    roots_ = take_columns(given, kept_).cwiseSqrt();
    r_ = checked_block(covariance, kept_);
    const double limit = 1 / rank_threshold(m, 1);
    if (!(r_.diagonal().minCoeff() > 0 &&
          cholesky_with_condition(r_, r_.diagonal().cwiseSqrt(), limit) <= limit))
      throw BadInput(
          "sample_covariance must be positive definite, but it is singular or indefinite; add to "
          "its diagonal");
    weights.dense.setOnes(m, 1);
    if (!fit_intercept) return;
    normal_ = transpose_of(roots_);
    solve_upper_transposed(r_, normal_);
    level_ = -std::copysign(normal_.norm() / std::sqrt(double(m)), normal_.sum());
    const double weight = level_ * level_;
    weights.dense *= weight;
    if (!(weight > kLeastSquare && weight < kGreatestSquare))
      throw out_of_range("sample_weight over sample_covariance", "too large or too small");
    normal_.array() -= level_;
    normal_ /= normal_.norm();
  }

  Mapped apply(const ArrayView& array, const char* name) const override {
    const Index m = std::ssize(kept_);
    require_memory(double(m) * array.cols, "the whitened copy that sample_covariance needs",
                   "use AR1, or fewer columns");
    Matrix rows = uninitialised(m, array.cols);
    for (Index i = 0; i < m; ++i) array.middle_rows(kept_[i], 1).copy_to(&rows(i, 0), array.cols);
    if (has_non_finite(rows.data(), rows.size())) Data{}.check_values(array, name);
    // About one of the rows, so that no offset is magnified with the rounding.
    Index heaviest;
    roots_.maxCoeff(&heaviest);
    const Vector origin = normal_.size() ? Vector(rows.row(heaviest)) : Vector::Zero(array.cols);
    for (Index i = 0; i < m; ++i) rows.row(i) = (rows.row(i) - origin) * roots_[i];
    solve_upper_transposed(r_, rows);
    if (normal_.size()) {
      add_product(-2, normal_, product(normal_.transpose(), rows), rows);
      for (Index i = 0; i < m; ++i) rows.row(i) = rows.row(i) / level_ + origin;
    }
    return {.dense = std::move(rows)};
  }

  Matrix precision_times(const Matrix& columns) const override {
    Matrix rows = roots_.asDiagonal() * take_rows(columns, kept_);
    solve_factored(r_, rows);
    Matrix all = zeros(columns.rows(), columns.cols());
    put_rows(roots_.asDiagonal() * rows, kept_, all);
    return all;
  }

  double log_determinant() const override {
    return 2 * roots_.array().log().sum() - log_gram_determinant(r_) -
           std::ssize(kept_) * std::log(level_ * level_);
  }

 private:
  Indices kept_;
  Vector roots_;  // of their weights
  Matrix r_;
  Matrix normal_;  // of the reflection; empty without one
  double level_ = 1;
};

}  // namespace

std::unique_ptr<Whitening> Whitening::of(const RowCovariance& covariance, const DataRows& rows,
                                         bool fit_intercept) {
  const Data& data = rows.data();
  const bool is_even = covariance.rho && data.weights.empty() && !data.omit_nan;
  const Vector given = is_even ? Vector() : rows.all_weights();
  // Nothing reads a dropped row again.
  if (!is_even && given.minCoeff() == 0) data.check_all();
  std::unique_ptr<Whitening> made =
      covariance.rho ? whiten_autoregression(*covariance.rho, rows.n_rows, given)
                     : std::make_unique<MatrixWhitening>(covariance.matrix, given, fit_intercept);
  if (!fit_intercept) return made;
  Indices& probes = made->probes_;
  for (Index part = 0; part < kOriginProbes; ++part) {
    const Index first = rows.n_rows * part / kOriginProbes,
                count = rows.n_rows * (part + 1) / kOriginProbes - first;
    Index heaviest = 0;
    if (count > 0 && (is_even || given.segment(first, count).maxCoeff(&heaviest) > 0))
      probes.push_back(first + heaviest);
  }
  if (!is_even) std::ranges::stable_sort(probes, {}, [&](Index i) { return -given[i]; });
  made->probe_weights_ =
      is_even ? Vector::Ones(std::ssize(probes)).eval() : Vector(take_columns(given, probes));
  return made;
}

Vector Whitening::origin_of(const ArrayView& array) const {
  if (probes_.empty()) return Vector::Zero(array.cols);
  const Vector first = array.middle_rows(probes_[0], 1).to_matrix();
  Vector squares = Vector::Zero(array.cols);
  for (Index i = 1; i < std::ssize(probes_); ++i)
    squares += probe_weights_[i] / probe_weights_.sum() *
               (array.middle_rows(probes_[i], 1).to_matrix() - first).cwiseAbs2();
  return (first.array().abs() > kSwampingMean * squares.array().sqrt() && first.array().isFinite())
      .select(first, 0);
}

WhitenedArray::WhitenedArray(const Whitening& whitening, const ArrayView& array, const char* name,
                             const DataRows* rows)
    : origin(whitening.origin_of(array)), centred(array), shifted_(array, origin) {
  if (!origin.isZero(0)) {
    centred = shifted_;
    if (rows && array.is_sparse()) {
      origin = sparse_.emplace(*rows, true).origin;
      centred = sparse_->x();
    }
  }
  mapped_ = whitening.apply(centred, name);
}

WhitenedData::WhitenedData(const Data& correlated, const RowCovariance& covariance,
                           bool fit_intercept)
    : correlated_(correlated),
      whitening(Whitening::of(covariance, correlated_, fit_intercept)),
      x(*whitening, correlated.x, "X", &correlated_),
      y(*whitening, correlated.y, "Y"),
      data{x.view(), y.view(), whitening->weights.view(),
           {},       false,    x.origin.isZero(0) ? nullptr : &x.origin} {
  if (data.x_origin) whitening->x_origin = x.origin;
}

}  // namespace ridgekit

#include "data/row_noise.hpp"

#include "linalg/cholesky.hpp"
#include "runtime/errors.hpp"
#include "runtime/simd.hpp"

namespace ridgekit {
namespace {

// The lanes take a matrix that is symmetric to a few roundings, with pivots that keep half their
// digits and a diagonal whose squares stay in range. The careful route takes the others.
constexpr double kMostSquaredAsymmetry = 1e-29, kLeastPivotShare = 1e-8, kMostDiagonal = 1e140;

// What rounding leaves of a pivot that is zero, as a share of its diagonal entry.
constexpr double kSpentPivot = 64 * kEpsilon;

// The sweep operator on a symmetric k x k matrix. Sweeping a set of indices leaves minus the
// inverse in their block and the Schur complement in the block of the others.
void sweep(double* a, Index k, Index pivot) {
  double* const pivot_row = a + pivot * k;
  const double inverse = 1 / pivot_row[pivot];
  for (Index s = 0; s < k; ++s) {
    if (s == pivot) continue;
    const double factor = pivot_row[s] * inverse;
    for (Index t = 0; t < k; ++t) a[s * k + t] -= factor * pivot_row[t];
    a[s * k + pivot] = factor;
  }
  for (Index t = 0; t < k; ++t) pivot_row[t] *= inverse;
  pivot_row[pivot] = -inverse;
}

void drop(Index target, MatrixRef matrix) {
  matrix.row(target).setZero();
  matrix.col(target).setZero();
}

// Elimination without pivoting, for one matrix in each SIMD lane. `entries` has a vector for each
// entry. Lanes that are symmetric and safely definite come back as 1.
simd::Vec clearly_definite(Index k, double* entries) {
  using namespace simd;
  const auto at = [&](Index s, Index t) { return entries + (s * k + t) * kLanes; };
  Vec verdict = splat(1);
  double* const diagonal = at(k, 0);
  for (Index s = 0; s < k; ++s) {
    store(diagonal + s * kLanes, load(at(s, s)));
    for (Index t = 0; t < s; ++t) {
      const Vec gap = load(at(s, t)) - load(at(t, s));
      verdict =
          gap * gap <= kMostSquaredAsymmetry * load(at(s, s)) * load(at(t, t)) ? verdict : Vec{};
    }
  }
  for (Index s = 0; s < k; ++s) {
    const Vec pivot = load(at(s, s)), original = load(diagonal + s * kLanes), inverse = 1 / pivot;
    verdict = ((pivot > kLeastPivotShare * original) & (original > 1 / kMostDiagonal) &
               (original < kMostDiagonal))
                  ? verdict
                  : Vec{};
    for (Index t = s + 1; t < k; ++t) {
      const Vec factor = -load(at(s, t)) * inverse;
      for (Index u = t; u < k; ++u) store(at(t, u), fma(factor, load(at(s, u)), load(at(t, u))));
    }
  }
  return verdict;
}

}  // namespace

NoisyBlock::NoisyBlock(const Data& data, Index most_rows)
    : x(Matrix::Zero(most_rows, simd::padded(data.n_features() + 1))),
      y(most_rows, data.n_targets()),
      precisions(most_rows, data.n_targets() * data.n_targets()) {}

RowNoise::RowNoise(const Data& data, const Semidefinite& shared, bool is_covariance)
    : data_(data),
      is_covariance_(is_covariance),
      shared_(shared.dense()),
      shared_precision_(shared_) {
  const Vector all_observed = Vector::Zero(shared.size());
  to_precision(all_observed.data(), shared_precision_);
}

void RowNoise::check(Index first, MatrixRef matrices, Matrix& lanes) const {
  const Index k = data_.n_targets();
  ArrayView(matrices).transposed().copy_to(lanes.data(), simd::kLanes);
  const simd::Vec verdict = clearly_definite(k, lanes.data());
  for (Index i = 0; i < matrices.rows(); ++i) {
    if (verdict[i] == 1) continue;
    const Semidefinite checked(
        data_.noise.matrix(first + i), k,
        (is_covariance_ ? "noise_covariance[" : "noise_precision[") + std::to_string(first + i) +
            "]",
        is_covariance_ ? Semidefinite::Need::definite : Semidefinite::Need::semidefinite);
    Matrix::Map(&matrices(i, 0), k, k) = checked.dense();
  }
}

void RowNoise::to_precision(const double* y, MatrixRef matrix) const {
  const Index k = matrix.rows();
  if (is_covariance_) {
    for (Index t = 0; t < k; ++t)
      if (std::isnan(y[t])) drop(t, matrix);
    for (Index t = 0; t < k; ++t)
      if (!std::isnan(y[t])) sweep(matrix.data(), k, t);
    for (Index i = 0; i < k * k; ++i) matrix.data()[i] *= -1;
    return;
  }
  if (!has_non_finite(y, k)) return;
  const Vector spent = kSpentPivot * matrix.diagonal();
  for (Index t = 0; t < k; ++t) {
    if (!std::isnan(y[t])) continue;
    if (matrix(t, t) > spent[t]) sweep(matrix.data(), k, t);
    drop(t, matrix);
  }
  for (Index t = 0; t < k; ++t)
    if (matrix(t, t) <= spent[t]) drop(t, matrix);
}

void RowNoise::read(Index first, Index count, NoisyBlock& block) const {
  const Index p = data_.n_features(), k = data_.n_targets();
  block.count = count;
  data_.x.middle_rows(first, count).copy_to(block.x.data(), block.x.cols());
  block.x.col(p).setOnes();
  data_.y.middle_rows(first, count).copy_to(block.y.data(), k);
  if (!data_.noise.empty()) {
    for (Index s = 0; s < k; ++s)
      data_.noise.rows_at(s).middle_rows(first, count).copy_to(&block.precisions(0, s * k), k * k);
    Matrix lanes = Matrix::Zero(k * k + k, simd::kLanes);
    for (Index i = 0; i < count; i += simd::kLanes)
      check(first + i, block.precisions.middleRows(i, std::min<Index>(simd::kLanes, count - i)),
            lanes);
  }
  const Matrix weights =
      data_.weights.empty() ? Matrix() : data_.weights.middle_rows(first, count).to_matrix();
  const bool has_gaps = has_non_finite(block.y.data(), count * k) ||
                        (data_.omit_nan && has_non_finite(block.x.data(), count * block.x.cols()));
  if (has_gaps && (!data_.omit_nan || block.y.topRows(count).array().isInf().any() ||
                   block.x.topRows(count).array().isInf().any()))
    data_.check_all();
  if (!(weights.array() >= 0 && weights.array() < kInfinity).all()) data_.check_weights();

  if (!has_gaps && !data_.noise.empty() && !is_covariance_ && weights.size() == 0) return;
  for (Index i = 0; i < count; ++i) {
    auto precision = Matrix::Map(&block.precisions(i, 0), k, k);
    const bool is_partial = has_gaps && has_non_finite(&block.y(i, 0), k);
    if (data_.noise.empty()) precision = is_partial ? shared_ : shared_precision_;
    if (is_partial || (is_covariance_ && !data_.noise.empty()))
      to_precision(&block.y(i, 0), precision);
    if (weights.cols() == 1) block.precisions.row(i) *= weights(i, 0);
    if (weights.cols() > 1) precision.diagonal().array() *= weights.row(i).array().transpose();
    if (is_partial) block.y.row(i) = block.y.row(i).array().isNaN().select(0, block.y.row(i));
    if (has_gaps && data_.omit_nan && has_non_finite(&block.x(i, 0), p)) {
      block.x.row(i).setZero();
      precision.setZero();
    }
  }
}

Matrix precision_root(ConstMatrixRef precision) {
  const Vector scales = precision.diagonal().cwiseMax(0).cwiseSqrt();
  const Vector inverse = (scales.array() > 0).select(scales.cwiseInverse(), 0);
  Matrix scaled = inverse.asDiagonal() * precision * inverse.asDiagonal();
  // Otherwise rounding would choose the first pivot.
  scaled.diagonal() = (scales.array() > 0).cast<double>();
  return pivoted_cholesky(scaled, kSpentPivot) * scales.asDiagonal();
}

}  // namespace ridgekit

#include "inference/scores.hpp"

#include "runtime/simd.hpp"

namespace ridgekit {
namespace {

// Rounding the level moves all the residuals alike. Up to this share of the noise, no error shows
// it.
constexpr double kHarmlessLevelError = 1e-12;

constexpr Index kMostScoreRows = 512;

}  // namespace

FittedLine::FittedLine(const DataRows& rows, const Vector& point, Vector slopes, double intercept,
                       bool has_intercept, double noise)
    : origin(point), coef(std::move(slopes)), level(intercept + origin.dot(coef)) {
  const double rounding = kEpsilon * (std::abs(intercept) + origin.cwiseAbs().dot(coef.cwiseAbs()));
  const bool is_weighted = !rows.data().weights.empty();
  if (!has_intercept || (!is_weighted && rounding <= kHarmlessLevelError * noise)) return;
  const Vector weights = rows.all_weights();
  if (rounding * std::sqrt(weights.maxCoeff()) > kHarmlessLevelError * noise)
    remainder = residuals(rows, weights).dot(weights / weights.sum());
}

Vector FittedLine::residuals(const DataRows& rows, const Vector& weights) const {
  Vector found = transpose_of(rows.target_column(0));
  Matrix function(1, coef.size() + 1);
  function << coef, remainder;
  RowMap(rows.data().x, origin, function).for_each([&](Index first, MatrixRef fitted) {
    for (Index i = first; i < first + fitted.rows(); ++i)
      found[i] = weights[i] > 0 ? (found[i] - level) - fitted(i - first, 0) : 0;
  });
  return found;
}

PlainScores::PlainScores(const DataRows& rows, const FittedLine& line, bool has_intercept,
                         double scale, const Vector& factors)
    : ScoreRows(rows.n_rows, rows.n_features + has_intercept, 16.0 * rows.n_columns()),
      rows_(rows),
      factors_(factors),
      origin_(Vector::Zero(simd::padded(rows.n_columns()))),
      slopes_(origin_),
      is_feature_(origin_),
      is_one_(origin_),
      remainder_(line.remainder),
      scale_(scale) {
  origin_.head(rows.n_columns()) << line.origin, line.level;
  slopes_.head(rows.n_columns()) << -line.coef, 1;
  is_feature_.head(rows.n_features).setOnes();
  is_one_[rows.n_features] = 1;
}

void PlainScores::read(Index first, MatrixRef out) const {
  using namespace simd;
  const Index p = rows_.n_features, size = origin_.size(), stride = out.outerStride();
  const double *const origin = origin_.data(), *const slopes = slopes_.data(),
                      *const kept = is_feature_.data(), *const one = is_one_.data();
  for (Index done = 0; done < out.rows(); done += kMostScoreRows) {
    const Index count = std::min(kMostScoreRows, out.rows() - done);
    double* const values = &out(done, 0);
    double amounts[kMostScoreRows];
    // The target lands in the place of the 1.
    Eigen::Map<Matrix, 0, Eigen::OuterStride<>> rows(values, count, p + 1,
                                                     Eigen::OuterStride<>(stride));
    if (!rows_.read(first + done, rows, amounts)) std::fill_n(amounts, count, 1.0);
    for (Index i = 0; i < count; ++i) {
      Vec terms{};
      for (Index j = 0; j < size; j += kLanes)
        terms = fma(load(values + i * stride + j) - load(origin + j), load(slopes + j), terms);
      amounts[i] = amounts[i] > 0 ? amounts[i] * (scale_ * (sum(terms) - remainder_)) : 0;
    }
    for (Index i = 0; i < count && factors_.size(); ++i) amounts[i] *= factors_[first + done + i];
    for (Index i = 0; i < count; ++i) {
      double* const row = values + i * stride;
      for (Index j = 0; j < size; j += kLanes)
        store(row + j,
              fma(load(row + j) - load(origin + j), load(kept + j), load(one + j)) * amounts[i]);
    }
  }
}

void MappedScores::read(Index first, MatrixRef out) const {
  map_.apply(first, out);
  for (Index i = 0; i < out.rows(); ++i) {
    // A dropped row may hold NaN.
    if (const double amount = amounts_[first + i]; amount == 0)
      out.row(i).setZero();
    else
      out.row(i) *= amount;
  }
}

}  // namespace ridgekit

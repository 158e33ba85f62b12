#include "inference/profile.hpp"

#include "linalg/product.hpp"
#include "linalg/qr.hpp"
#include "linalg/triangular.hpp"
#include "runtime/errors.hpp"
#include "runtime/parallel.hpp"
#include "summary/moments.hpp"

namespace ridgekit {
namespace {

// The search runs from kBelow times the least eigenvalue of the data to kAbove times the greatest.
constexpr double kBelow = 1e-18, kAbove = 1e8;
constexpr double kGridStep = 0.5;  // in ln alpha
constexpr int kHalvings = 40;      // of a step, which leaves alpha twelve digits

// For each value of Y, differences of the profile below this are rounding.
constexpr double kProfileResolution = 1e-12;
// Past this condition of S, its inverse keeps three digits or fewer.
constexpr double kNoiseConditionLimit = 1e13;

}  // namespace

Profile::Profile(SpectralTargets targets, Index n_free, const Vector& raw_norms, double threshold)
    : targets_(std::move(targets)), n_free_(n_free), greatest_(targets_.eigenvalues.maxCoeff()) {
  Matrix whole = targets_.unexplained;
  absorb_rows(targets_.explained, whole);
  const double singular = 1 / (threshold * threshold);
  if (!(scaled_inverse_norm(whole, raw_norms, singular) < singular))
    throw BadInput(
        "the targets are collinear or constant, so their noise precision is infinite; drop the "
        "dependent columns of Y");
  if (!(greatest_ > kLeastSquare))
    throw BadInput("X does not vary, so the evidence does not depend on alpha");
  const Vector& values = targets_.eigenvalues;
  least_ = (values.array() > greatest_ / singular).select(values, greatest_).minCoeff();
}

Profile::Point Profile::at(double log_alpha) const {
  check_interrupt();
  const Vector ratios = targets_.eigenvalues / std::exp(log_alpha);
  const Vector kept = (1 + ratios.array()).inverse(), taken = ratios.cwiseProduct(kept);
  const Matrix rows = kept.cwiseSqrt().asDiagonal() * targets_.explained;
  Matrix triangle = targets_.unexplained, solved = transpose_of(rows);
  absorb_rows(rows, triangle);
  solve_upper_transposed(triangle, solved);
  const double k = triangle.rows();
  return {-k * ratios.array().log1p().sum() - n_free_ * log_gram_determinant(triangle),
          k * taken.sum() - n_free_ * taken.dot(column_sums(solved.cwiseAbs2())),
          std::move(triangle)};
}

Profile::Peak Profile::highest_peak() const {
  const double low = std::log(kBelow * least_), high = std::log(kAbove * greatest_);
  const double resolution = kProfileResolution * n_free_ * targets_.unexplained.rows();
  const Point first = at(low), last = at(high);
  int end = first.value > last.value + resolution ? -1 : 1;
  double best = end < 0 ? low : high, best_value = std::max(first.value, last.value) + resolution;
  // There may be several peaks. Each lies where the slope changes sign, unless that is rounding.
  double slope = first.slope;
  for (double start = low; start < high; start += kGridStep) {
    double left = start, right = std::min(start + kGridStep, high);
    const Point next = at(right);
    const double before = std::exchange(slope, next.slope);
    if (!(before > 0) || slope > 0 || (before - slope < resolution && next.value < best_value))
      continue;
    for (int halving = 0; halving < kHalvings; ++halving) {
      const double middle = (left + right) / 2;
      (at(middle).slope > 0 ? left : right) = middle;
    }
    if (const double value = at(left).value; value > best_value)
      std::tie(best, best_value, end) = std::tuple{left, value, 0};
  }
  return {std::exp(best), end, at(best).triangle};
}

Matrix Profile::noise_precision(const Peak& peak) const {
  const Vector norms = column_sums(peak.triangle.cwiseAbs2()).cwiseSqrt();
  if (!(scaled_inverse_norm(peak.triangle, norms, kNoiseConditionLimit) < kNoiseConditionLimit))
    throw BadInput(
        "X fits a combination of the targets almost exactly, so their noise precision is "
        "infinite; drop one of those columns of Y");
  const Matrix root = inverse_transposed(peak.triangle);
  return n_free_ * product(root.transpose(), root);
}

}  // namespace ridgekit

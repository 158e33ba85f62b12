#include "lasso/extrapolation.hpp"

#include "linalg/cholesky.hpp"
#include "linalg/product.hpp"
#include "linalg/triangular.hpp"

namespace ridgekit {
namespace {

// Longer histories gain little, as their steps become dependent.
constexpr Index kHistory = 6;
// Just above the rounding of their Gram matrix, so that dependent steps still have a factor.
constexpr double kStepJitter = 1e3 * kEpsilon;

}  // namespace

Extrapolation::Extrapolation(Vector scales)
    : scales_(std::move(scales)), points_(kHistory + 1, scales_.size()) {}

// The mean of the points under the weights that make the mean of their steps shortest.
std::optional<Vector> Extrapolation::guess_after(const Vector& point) {
  points_.row(n_points_++) = point;
  if (n_points_ <= kHistory) return {};
  n_points_ = 0;
  const Matrix steps =
      (points_.bottomRows(kHistory) - points_.topRows(kHistory)) * scales_.asDiagonal();
  Matrix gram = product(steps, steps.transpose()), weights = Matrix::Ones(kHistory, 1);
  gram.diagonal() *= 1 + kStepJitter;
  if (!cholesky(gram)) return {};
  solve_factored(gram, weights);
  weights /= weights.sum();
  // Summed about the last point, so that large weights do not magnify the rounding of the points.
  const Matrix offsets = points_.bottomRows(kHistory).rowwise() - point;
  return Vector(point + product(weights.transpose(), offsets));
}

}  // namespace ridgekit

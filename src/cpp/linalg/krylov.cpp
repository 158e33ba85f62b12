#include "linalg/krylov.hpp"

#include <random>

#include "linalg/blocks.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

// Far above the rounding that would lead a singular system astray.
constexpr double kFilterReduction = 1e-6;

// The steps of one column are the LDL' factors of its Lanczos matrix.
struct LanczosStep {
  double pivot, ratio;
};

// By the signs of the shifted pivots, in the differential form that keeps small eigenvalues'
// digits.
bool has_eigenvalue_below(const std::vector<LanczosStep>& steps, double bound) {
  double carried = -bound;
  for (const auto& [pivot, ratio] : steps) {
    if (!(pivot + carried > 0)) return true;
    carried = carried * (pivot * ratio / (pivot + carried)) - bound;
  }
  return false;
}

}  // namespace

Matrix Krylov::solve(Matrix residual, Goals goals, double reduction) {
  const Index width = residual.cols();
  // Squares of the residuals must not underflow.
  Vector units = Vector::Constant(width, std::numeric_limits<double>::min());
  for (Index i = 0; i < residual.rows(); ++i) units = units.cwiseMax(residual.row(i).cwiseAbs());
  const Vector ones = Vector::Ones(width), none = Vector::Zero(width);
  combine(units.cwiseInverse(), none, residual, residual);
  Matrix x = zeros(residual.rows(), width), direction = residual, image = x;
  Vector squares = column_dots(residual, residual), energy = none;
  const Vector least = reduction * squares.cwiseSqrt();
  std::vector<std::vector<LanczosStep>> steps(width);
  Eigen::Array<bool, 1, Eigen::Dynamic> is_open = squares.array() > 0;
  for (; !is_spent(); --steps_left_) {
    const Vector enough = goals(energy.cwiseSqrt().cwiseProduct(units)).cwiseQuotient(units);
    is_open = is_open && squares.array().sqrt() > enough.cwiseMax(least).array();
    if (!is_open.any()) break;
    check_interrupt();
    apply_(direction, image);
    const Vector curvatures = column_dots(direction, image);
    is_open = is_open && curvatures.array() > 0;
    const Vector lengths = is_open.select(squares.cwiseQuotient(curvatures), 0), before = squares;
    combine(ones, lengths, direction, x);
    combine(ones, -lengths, image, residual);
    energy += lengths.cwiseProduct(before);
    squares = column_dots(residual, residual);
    const Vector ratios = is_open.select(squares.cwiseQuotient(before), 0);
    combine(ratios, ones, residual, direction);
    for (Index c = 0; c < width; ++c)
      if (is_open[c]) steps[c].push_back({1 / lengths[c], ratios[c]});
  }
  for (const auto& own : steps) {
    if (!own.empty()) least_eigenvalue = std::min(least_eigenvalue, own[0].pivot);
    while (least_eigenvalue > 0 && has_eigenvalue_below(own, least_eigenvalue))
      least_eigenvalue /= 2;
  }
  combine(units, none, x, x);
  return x;
}

void Krylov::filter(Matrix& probes) {
  Matrix image = zeros(probes.rows(), probes.cols());
  apply_(probes, image);
  probes -= solve(
      std::move(image), [](const Vector& energy) -> Vector { return 0 * energy; },
      kFilterReduction);
}

Matrix random_probes(const Vector& mask, Index n_columns) {
  std::mt19937_64 generator;
  Matrix probes = uninitialised(mask.size(), block_width(n_columns));
  for (Index i = 0; i < probes.rows(); ++i)
    for (Index c = 0; c < probes.cols(); ++c)
      probes(i, c) = (mask[i] != 0) * (0x1p-63 * static_cast<std::int64_t>(generator()));
  return probes;
}

}  // namespace ridgekit

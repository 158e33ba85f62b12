#include "evidence/profile.hpp"

#include "linalg/qr.hpp"
#include "linalg/triangular.hpp"
#include "runtime/parallel.hpp"
#include "summary/moments.hpp"

namespace ridgekit {
namespace {

constexpr double kGridStep = 0.5;  // in ln alpha
constexpr int kHalvings = 40;      // of a step, which leaves alpha twelve digits

// For each value of Y, differences of the profile below this are rounding.
constexpr double kProfileResolution = 1e-12;

// Twice the log evidence at the best G for each alpha, up to a constant.
class Profile {
 public:
  explicit Profile(const SpectralTargets& targets)
      : targets_(targets), k_(targets.unexplained.rows()) {
    if (k_ == 1) squares_ = targets.explained.transpose().cwiseAbs2();
  }

  double log_shrinkage(double log_alpha) const {
    return -(targets_.eigenvalues.array() / std::exp(log_alpha)).log1p().sum();
  }

  double value(double log_alpha) const {
    return k_ * log_shrinkage(log_alpha) -
           targets_.n_free * log_gram_determinant(targets_.triangle_at(std::exp(log_alpha)));
  }

  // In ln alpha.
  double slope(double log_alpha) {
    const double alpha = std::exp(log_alpha);
    inverses_ = (targets_.eigenvalues.array() + alpha).inverse();
    const auto kept = alpha * inverses_.array();
    const auto taken = targets_.eigenvalues.array() * inverses_.array();
    if (k_ == 1)
      return taken.sum() -
             targets_.n_free * (taken * kept * squares_.array()).sum() /
                 (targets_.unexplained.squaredNorm() + (kept * squares_.array()).sum());
    check_interrupt();
    Matrix solved = transpose_of(Matrix(kept.sqrt().matrix().asDiagonal() * targets_.explained));
    solve_upper_transposed(targets_.triangle_at(alpha), solved);
    return k_ * taken.sum() - targets_.n_free * taken.matrix().dot(column_sums(solved.cwiseAbs2()));
  }

 private:
  const SpectralTargets& targets_;
  const Index k_;
  Vector squares_, inverses_;
};

}  // namespace

Matrix SpectralTargets::triangle_at(double alpha) const {
  const Vector kept = alpha / (eigenvalues.array() + alpha);
  Matrix triangle = unexplained;
  absorb_rows(Matrix(kept.cwiseSqrt().asDiagonal() * explained), triangle);
  return triangle;
}

Peak highest_peak(const SpectralTargets& targets) {
  check_interrupt();
  const Vector& values = targets.eigenvalues;
  const Index k = targets.unexplained.rows();
  require_enough_rows(k, targets.n_free);
  Matrix whole = targets.unexplained;
  absorb_rows(targets.explained, whole);
  require_independent_targets(whole, targets.raw_norms, targets.threshold);
  const double greatest = values.maxCoeff();
  if (!(greatest > kLeastSquare)) throw_constant_design();
  const double least = (values.array() > greatest * targets.threshold * targets.threshold)
                           .select(values, greatest)
                           .minCoeff();

  Profile profile(targets);
  // A prior mean that predicts far more than the targets moves the peak down by as much. The search
  // follows it as far as the prior registers.
  const double excess = (column_sums(whole.cwiseAbs2()).array() /
                         targets.raw_norms.array().square().max(kLeastSquare))
                            .maxCoeff();
  const double usual = kBelow * least, faintest = greatest * targets.threshold * targets.threshold;
  const double low = std::log(std::min(usual, std::max(usual / std::max(excess, 1.0), faintest))),
               high = std::log(kAbove * greatest);
  const double resolution = kProfileResolution * targets.n_free * k;
  const double first = profile.value(low), last = profile.value(high);
  int end = first > last + resolution ? -1 : 1;
  double best = end < 0 ? low : high, best_value = std::max(first, last) + resolution;
  // There may be several peaks. Each lies where the slope changes sign, unless that is rounding.
  double slope = profile.slope(low);
  for (double start = low; start < high; start += kGridStep) {
    double left = start, right = std::min(start + kGridStep, high);
    const double before = std::exchange(slope, profile.slope(right));
    if (!(before > 0) || slope > 0 ||
        (before - slope < resolution && profile.value(right) < best_value))
      continue;
    for (int halving = 0; halving < kHalvings; ++halving) {
      const double middle = (left + right) / 2;
      (profile.slope(middle) > 0 ? left : right) = middle;
    }
    if (const double value = profile.value(left); value > best_value)
      std::tie(best, best_value, end) = std::tuple{left, value, 0};
  }
  const double alpha = std::exp(best);
  return {.alphas = Vector::Constant(1, alpha),
          .penalty_dof = Vector::Constant(1, (values.array() / (values.array() + alpha)).sum()),
          .triangle = targets.triangle_at(alpha),
          .n_free = targets.n_free,
          .log_shrinkage = profile.log_shrinkage(best) - targets.log_unpenalised,
          .end = end};
}

}  // namespace ridgekit

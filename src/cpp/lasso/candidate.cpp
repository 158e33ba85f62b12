#include "lasso/candidate.hpp"

namespace ridgekit {
namespace {

// A slope's rounding, for a unit column, as a share of the terms of the residual.
constexpr double kRounding = 16 * kEpsilon;

// Slopes of resting coefficients may come from columns that are not centred, and round more.
constexpr double kRestingMargin = 64;

// A residual this small beside the targets is the rounding of the fitted values.
constexpr double kExactFit = 1e-12;

// Beyond this, or beyond a share of the inverse of its damping, a Cholesky factor says nothing but
// that the columns may be dependent.
constexpr double kSingularInverse = 1e12, kMostDampedShare = 0.1;

// A bound on the error that is this far inside the tolerance need not be sharpened.
constexpr double kAmpleMargin = 8;

}  // namespace

Candidate::Candidate(Quadratic& quadratic, const Vector& ridge, const Kinks& kinks,
                     const Magnitudes& magnitudes, const Stopping& stopping, Trail& trail,
                     const Vector& coef)
    : quadratic_(quadratic),
      kinks_(kinks),
      magnitudes_(magnitudes),
      stopping_(stopping),
      ridge_(ridge),
      trail_(trail),
      factor_(trail.factor),
      lower_(kinks.is_positive ? Vector(-kinks.mean) : Vector::Constant(coef.size(), -kInfinity)),
      curvature_(quadratic.diagonal + ridge),
      norms_(curvature_.cwiseMax(0).cwiseSqrt()),
      units_((curvature_.array() > 0).select(curvature_.array().rsqrt(), 0)),
      half_l1_(kinks.l1 / 2),
      d_((curvature_.array() > 0).select(coef - kinks.mean, 0).cwiseMax(lower_)) {}

Indices Candidate::free_coefficients() const {
  Indices face;
  for (Index j = 0; j < d_.size(); ++j)
    if (is_free(j)) face.push_back(j);
  return face;
}

// Coordinates at zero, which are most, go by vectors.
Vector Candidate::all_downhill(const Vector& minus_gradient) const {
  Vector slopes = (minus_gradient.cwiseAbs() - half_l1_).cwiseProduct(units_);
  for (Index j = 0; j < d_.size(); ++j)
    if (d_[j] != 0 || kinks_.is_positive) slopes[j] = downhill(j, minus_gradient[j]);
  return slopes;
}

// The size of the terms of the residual that do not depend on d.
double Candidate::fixed_size() const {
  return magnitudes_.target_norm + kinks_.mean.cwiseProduct(norms_).norm();
}

double Candidate::slope_floor() const {
  return kRounding * (fixed_size() + d_.cwiseAbs().dot(norms_) / 4);
}

double Candidate::residual_norm(const Vector& minus_gradient) const {
  return std::sqrt(std::max(quadratic_.constant - d_.dot(trail_.at_zero + minus_gradient), 0.0));
}

bool Candidate::interpolates(Index n_free) const {
  return n_free > magnitudes_.n_samples && kinks_.l1.isZero(0) && ridge_.isZero(0) &&
         quadratic_.misfit() <= kExactFit * magnitudes_.target_norm;
}

// One Newton step reaches the minimiser on the face, within an error that the factor bounds. That
// is the answer if no sign can have changed, and no other slope can have turned downhill.
Candidate::Verdict Candidate::check_face(const Indices& free, const Vector& minus_gradient,
                                         const Vector& resting, double& gap) {
  const bool is_repeat = free == checked_face_;
  checked_face_ = free;
  if (!factor_.become(free, quadratic_, curvature_)) return Verdict::undecided;
  const Indices& face = factor_.members();
  const Index m = std::ssize(face);

  const Vector at = take_columns(d_, face), norms = take_columns(norms_, face),
               slope = take_columns(minus_gradient, face) -
                       take_columns(half_l1_, face).cwiseProduct(at.cwiseSign());
  // The step is spared where the slope that is left may as well be rounding.
  const double slope_norm = slope.cwiseQuotient(norms).norm();
  const bool is_there =
      kAmpleMargin * slope_norm * magnitudes_.inverse_norm < kDirectError * fixed_size();
  const Vector step = is_there ? Vector(Vector::Zero(m)) : factor_.solve(slope), end = at + step;
  const double size = fixed_size() +
                      std::max(d_.cwiseProduct(norms_).norm(), end.cwiseProduct(norms).norm()),
               rounding =
                   kRounding * magnitudes_.cancellation * size +
                   (is_there ? slope_norm : factor_.damping() * step.cwiseProduct(norms).norm());
  double clearance = kInfinity, least_part = kInfinity;
  for (Index a = 0; a < m; ++a) {
    const Index j = face[a];
    clearance =
        std::min(clearance, norms[a] * std::min(at[a] > 0 ? end[a] : -end[a], end[a] - lower_[j]));
    least_part = std::min(least_part, norms[a] * std::abs(kinks_.mean[j] + end[a]));
  }
  const bool is_bound_ample = kAmpleMargin * rounding * magnitudes_.inverse_norm <=
                              std::min(clearance, stopping_.tolerance * least_part);
  const double inverse_norm = m > 0 && is_bound_ample ? magnitudes_.inverse_norm
                                                      : factor_.inverse_norm(norms_),
               error = rounding * inverse_norm;
  if (!(inverse_norm < kSingularInverse && inverse_norm * factor_.damping() < kMostDampedShare &&
        clearance > error))
    return Verdict::undecided;

  const double blur = kRestingMargin * rounding * (1 + std::sqrt(inverse_norm)),
               travel = std::sqrt(std::abs(step.dot(slope)));
  const double steepest = (curvature_.array() > 0).select(resting, -kInfinity).maxCoeff();
  const bool is_optimal = steepest + travel + blur <= 0;
  if (!is_optimal && (is_repeat || travel <= blur)) return Verdict::undecided;
  put_columns(end, face, d_);
  if (!is_optimal) return Verdict::moved;

  const double fit_size = magnitudes_.target_norm + coef().cwiseProduct(norms_).norm();
  if (m > 0 && error > std::max(stopping_.tolerance * least_part,
                                std::min(kDirectError * fit_size, kMostRelativeError * least_part)))
    return Verdict::inaccurate;
  gap = rounding * error;
  return Verdict::shown;
}

// The lesser of two: with the ridge as extra rows and the residual scaled to be feasible, and
// with the ridge's own conjugate. Where neither applies, the squared violations stand in.
double Candidate::duality_gap(const Vector& minus_gradient) const {
  const auto violations = [&] { return all_downhill(minus_gradient).cwiseMax(0).squaredNorm(); };
  if (std::isnan(quadratic_.constant) ||
      !(lower_.array() == 0 || lower_.array() == -kInfinity).all())
    return violations();
  double by_ridge = 0, s = 1;
  for (Index j = 0; j < d_.size(); ++j) {
    const double half = kinks_.l1[j] / 2, ridge = ridge_[j],
                 of_data = minus_gradient[j] + ridge * d_[j];
    const auto size = [&](double value) { return lower_[j] == 0 ? value : std::abs(value); };
    if (size(minus_gradient[j]) > half) s = std::min(s, half / size(minus_gradient[j]));
    const double excess = std::max(size(of_data) - half, 0.0);
    by_ridge += kinks_.l1[j] * std::abs(d_[j]) + (ridge * d_[j] - 2 * of_data) * d_[j] +
                (excess > 0 ? excess * excess / ridge : 0);
  }
  const double squares = std::pow(residual_norm(minus_gradient), 2),
               of_lasso = std::max(0.0, (1 - s) * (1 - s) * squares + kinks_.l1.dot(d_.cwiseAbs()) -
                                            2 * s * d_.dot(minus_gradient));
  return s > 0 || by_ridge < kInfinity ? std::clamp(by_ridge, 0.0, of_lasso) : violations();
}

}  // namespace ridgekit

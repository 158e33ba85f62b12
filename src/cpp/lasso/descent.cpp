#include "lasso/descent.hpp"

#include "lasso/extrapolation.hpp"
#include "linalg/cholesky.hpp"
#include "linalg/product.hpp"
#include "linalg/qr.hpp"
#include "linalg/triangular.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

// A slope's rounding, for a unit column, as a share of the terms of the residual.
constexpr double kRounding = 16 * kEpsilon;

// An error within the direct solvers' bound is accepted whatever the tolerance, provided that it
// leaves each coefficient six digits.
constexpr double kDirectError = 1e-10, kMostRelativeError = 1e-6;

// Slopes of resting coefficients may come from columns that are not centred, and round more.
constexpr double kRestingMargin = 64;

constexpr Index kLeastWorkingSet = 128, kMostNewton = 6000;
constexpr int kMostRounds = 64;

// A Newton step with fewer multiply-adds than this is not worth putting off.
constexpr double kCheapNewton = 1e6;

// Descent gives up after this many Newton steps on one working set, or after half of its sweeps if
// those are at least this many.
constexpr int kMostNewtonSteps = 12;
constexpr Index kLeastPatience = 100;
// Or after this many sweeps in which the steepest slope has not halved.
constexpr Index kMostIdleSweeps = 1000;

// A residual this small beside the targets is the rounding of the fitted values.
constexpr double kExactFit = 1e-12;

// Extrapolation pays where a Newton step costs more sweeps than this.
constexpr double kDistantNewton = 16;

// Beyond this many free coefficients, or multiply-adds in their QR factor, slopes that have
// vanished beside the residual are evidence enough. A direct solver's bound rests on the same.
constexpr Index kLargeFace = 1000;
constexpr double kCostlyFactor = 1e10;

// Beyond this, a Cholesky factor says nothing but that the columns may be dependent.
constexpr double kSingularInverse = 1e12;

// Turns the factor into that of the matrix with these rows and columns replaced by the identity's.
void hold(const Indices& held, Matrix& factor) {
  if (held.empty()) return;
  for (const Index a : held) factor.col(a).setZero();
  const Matrix rows = take_rows(factor, held);
  for (const Index a : held) {
    factor.row(a).setZero();
    factor(a, a) = 1;
  }
  absorb_rows(rows, factor);
}

class Descent {
 public:
  Descent(Quadratic& quadratic, const Vector& ridge, const Kinks& kinks,
          const Magnitudes& magnitudes, const Stopping& stopping, const Vector& coef)
      : quadratic_(quadratic),
        kinks_(kinks),
        magnitudes_(magnitudes),
        stopping_(stopping),
        ridge_(ridge),
        lower_(kinks.is_positive ? Vector(-kinks.mean) : Vector::Constant(coef.size(), -kInfinity)),
        curvature_(quadratic.diagonal + ridge),
        norms_(curvature_.cwiseMax(0).cwiseSqrt()),
        units_((curvature_.array() > 0).select(curvature_.array().rsqrt(), 0)),
        d_((curvature_.array() > 0).select(coef - kinks.mean, 0).cwiseMax(lower_)) {}

  Vector coef() const { return kinks_.mean + d_; }

  Progress run() {
    const Index p = d_.size();
    at_zero_ = quadratic_.restart(Vector::Zero(p));
    double goal = kInfinity;
    Progress progress;
    for (Vector minus_gradient = d_.isZero(0) ? at_zero_ : whole_minus_gradient();;
         minus_gradient = whole_minus_gradient()) {
      const Vector violations =
          Vector::NullaryExpr(p, [&](Index j) { return violation(j, minus_gradient[j]); });
      const double worst = violations.maxCoeff();
      const Gap gap = duality_gap(minus_gradient);
      progress.gap = std::isnan(gap.value) ? violations.squaredNorm() : gap.value;
      if (!std::isfinite(worst)) return progress;

      Indices face = index_range(p);
      std::erase_if(face, [&](Index j) { return !is_free(j); });
      const Index m = std::ssize(face);
      const double floor = kRounding * (fixed_size() + d_.cwiseAbs().dot(norms_) / 4);
      const bool is_at_floor = worst <= floor, is_last = is_at_floor || must_stop(progress, m),
                 has_vanished =
                     is_at_floor && floor <= kDirectError * residual_norm(minus_gradient);
      progress.is_converged = (has_vanished && m > kLargeFace) || (is_at_floor && interpolates(m));
      if (progress.is_converged) return progress;

      const bool is_face_settled = std::ranges::all_of(
          index_range(p), [&](Index j) { return is_free(j) || violations[j] <= floor; });
      if (is_face_settled && m <= kMostNewton &&
          (is_last || newton_cost(m) <= std::max(spent_since_check_, kCheapNewton))) {
        const Verdict verdict = check_face(face, minus_gradient, progress.gap);
        const bool is_costly = double(magnitudes_.n_samples) * m * m > kCostlyFactor;
        progress.is_converged = verdict == Verdict::shown ||
                                (verdict == Verdict::undecided && has_vanished && is_costly);
        if (progress.is_converged || verdict == Verdict::inaccurate) return progress;
        if (verdict == Verdict::moved) continue;
      }
      if (is_last) return progress;

      const bool is_complete = choose_working_set(minus_gradient, violations, gap);
      // A set that lacks violators is only solved roughly.
      goal = std::max(is_complete ? 1e-3 * std::min(worst, goal) : 0.1 * worst, 0.5 * floor);
      solve_working_set(goal, progress);
    }
  }

 private:
  struct Gap {
    double value = kNaN, dual_scale = 1, of_lasso = kInfinity;
  };

  enum class Verdict {
    shown,       // d is now the minimiser, within the tolerance
    moved,       // d is now the minimiser on the face, and the other slopes must be taken again
    inaccurate,  // rounding alone is beyond the tolerance
    undecided    // the face is wrong or singular, or another coefficient is about to enter
  };

  bool is_free(Index j) const { return d_[j] != 0 && d_[j] > lower_[j]; }

  // The size of the terms of the residual that do not depend on d.
  double fixed_size() const {
    return magnitudes_.target_norm + kinks_.mean.cwiseProduct(norms_).norm();
  }
  // NaN if unknown.
  double residual_norm(const Vector& minus_gradient) const {
    return std::sqrt(std::max(quadratic_.constant - d_.dot(at_zero_ + minus_gradient), 0.0));
  }

  double newton_cost(Index m) const { return quadratic_.block_cost(m) + m * m * (m / 6.0 + 100); }

  // A face too large for Newton steps would keep the other method far longer, so descent goes on
  // for as long as it gains.
  bool must_stop(const Progress& progress, Index n_free) const {
    const Index patience = std::max(stopping_.max_sweeps / 2, kLeastPatience);
    return progress.sweeps >= stopping_.max_sweeps || n_newton_steps_ >= kMostNewtonSteps ||
           (progress.sweeps >= patience && n_free <= kMostNewton) ||
           n_idle_sweeps_ >= std::min(patience, kMostIdleSweeps);
  }

  // With no penalty and more free coefficients than rows, every exact fit is a minimiser.
  bool interpolates(Index n_free) const {
    return n_free > magnitudes_.n_samples && kinks_.l1.isZero(0) && ridge_.isZero(0) &&
           quadratic_.misfit() <= kExactFit * magnitudes_.target_norm;
  }

  // One Newton step reaches the minimiser on the face, within an error that the factor bounds. That
  // is the answer if no sign can have changed, and no other slope can have turned downhill.
  Verdict check_face(const Indices& face, const Vector& minus_gradient, double& gap) {
    const Index m = std::ssize(face);
    const bool is_repeat = face == checked_face_;
    if (!is_repeat) factorise_face(face);
    if (!(inverse_norm_ < kSingularInverse)) return Verdict::undecided;

    const Vector at = take_columns(d_, face), norms = take_columns(norms_, face),
                 slope = take_columns(minus_gradient, face) -
                         take_columns(kinks_.l1, face).cwiseProduct(at.cwiseSign()) / 2;
    Vector step = slope;
    if (m > 0) solve_factored(face_factor_, Matrix::Map(step.data(), m, 1));
    const Vector end = at + step;
    const double size = fixed_size() +
                        std::max(d_.cwiseProduct(norms_).norm(), end.cwiseProduct(norms).norm()),
                 rounding = kRounding * magnitudes_.cancellation * size,
                 error = rounding * inverse_norm_;
    double clearance = kInfinity, least_part = kInfinity;
    for (Index a = 0; a < m; ++a) {
      const Index j = face[a];
      clearance = std::min(clearance,
                           norms[a] * std::min(at[a] > 0 ? end[a] : -end[a], end[a] - lower_[j]));
      least_part = std::min(least_part, norms[a] * std::abs(kinks_.mean[j] + end[a]));
    }
    if (!(clearance > error)) return Verdict::undecided;

    const double blur = kRestingMargin * rounding * (1 + std::sqrt(inverse_norm_)),
                 travel = std::sqrt(std::abs(step.dot(slope)));
    double steepest = -kInfinity;
    for (Index j = 0; j < d_.size(); ++j)
      if (!is_free(j) && curvature_[j] > 0)
        steepest = std::max(steepest, downhill(j, minus_gradient[j]));
    const bool is_optimal = steepest + travel + blur <= 0;
    if (!is_optimal && (is_repeat || travel <= blur)) return Verdict::undecided;
    put_columns(end, face, d_);
    if (!is_optimal) return Verdict::moved;

    const double fit_size = magnitudes_.target_norm + coef().cwiseProduct(norms_).norm();
    if (m > 0 &&
        error > std::max(stopping_.tolerance * least_part,
                         std::min(kDirectError * fit_size, kMostRelativeError * least_part)))
      return Verdict::inaccurate;
    gap = rounding * error;
    return Verdict::shown;
  }

  void factorise_face(const Indices& face) {
    checked_face_ = face;
    spent_since_check_ = inverse_norm_ = 0;
    if (face.empty()) return;
    quadratic_.focus(face);
    face_factor_ = quadratic_.block(index_range(std::ssize(face)));
    face_factor_.diagonal() = take_columns(curvature_, face).transpose();
    inverse_norm_ = cholesky(face_factor_)
                        ? scaled_inverse_norm(face_factor_, take_columns(norms_, face), 100)
                        : kInfinity;
  }

  Vector whole_minus_gradient() { return quadratic_.restart(d_) - ridge_.cwiseProduct(d_); }
  double pull_at(Index place) const {
    return quadratic_.minus_gradient(place) - ridge_[working_[place]] * d_[working_[place]];
  }

  void set(Index place, double value) {
    double& own = d_[working_[place]];
    if (value != own) quadratic_.move(place, value - std::exchange(own, value));
  }

  // The steepest slope downhill along a coordinate, for a unit column. Negative if both ways rise.
  double downhill(Index j, double minus_gradient) const {
    const double half = kinks_.l1[j] / 2, up = minus_gradient - (d_[j] >= 0 ? half : -half),
                 down = -minus_gradient - (d_[j] <= 0 ? half : -half);
    return (d_[j] > lower_[j] ? std::max(up, down) : up) * units_[j];
  }
  double violation(Index j, double minus_gradient) const {
    return std::max(downhill(j, minus_gradient), 0.0);
  }

  // The lesser of two: with the ridge as extra rows and the residual scaled to be feasible, and
  // with the ridge's own conjugate.
  Gap duality_gap(const Vector& minus_gradient) const {
    Gap gap;
    if (std::isnan(quadratic_.constant) ||
        !(lower_.array() == 0 || lower_.array() == -kInfinity).all())
      return gap;
    double by_ridge = 0;
    for (Index j = 0; j < d_.size(); ++j) {
      const double half = kinks_.l1[j] / 2, ridge = ridge_[j],
                   of_data = minus_gradient[j] + ridge * d_[j];
      const auto size = [&](double value) { return lower_[j] == 0 ? value : std::abs(value); };
      if (size(minus_gradient[j]) > half)
        gap.dual_scale = std::min(gap.dual_scale, half / size(minus_gradient[j]));
      const double excess = std::max(size(of_data) - half, 0.0);
      by_ridge += kinks_.l1[j] * std::abs(d_[j]) + (ridge * d_[j] - 2 * of_data) * d_[j] +
                  (excess > 0 ? excess * excess / ridge : 0);
    }
    const double squares = std::pow(residual_norm(minus_gradient), 2), s = gap.dual_scale;
    gap.of_lasso = std::max(0.0, (1 - s) * (1 - s) * squares + kinks_.l1.dot(d_.cwiseAbs()) -
                                     2 * s * d_.dot(minus_gradient));
    if (s > 0 || by_ridge < kInfinity) gap.value = std::clamp(by_ridge, 0.0, gap.of_lasso);
    return gap;
  }

  // The non-zero coefficients, and as many again of those nearest to entering that the gap does not
  // prove to be zero. Returns whether every violator is in.
  bool choose_working_set(const Vector& minus_gradient, const Vector& violations, const Gap& gap) {
    const double radius = std::sqrt(gap.of_lasso);
    working_.clear();
    Indices candidates;
    Vector nearness(d_.size());
    for (Index j = 0; j < d_.size(); ++j) {
      const double size = lower_[j] == 0 ? minus_gradient[j] : std::abs(minus_gradient[j]),
                   half = kinks_.l1[j] / 2;
      nearness[j] = (size - half) * units_[j];
      if (curvature_[j] == 0) continue;
      if (d_[j] != 0)
        working_.push_back(j);
      else if (violations[j] > 0 || (half - gap.dual_scale * size) * units_[j] <= radius)
        candidates.push_back(j);
    }
    const Index n_violators =
        std::ranges::count_if(candidates, [&](Index j) { return violations[j] > 0; });
    const Index room = std::max(kLeastWorkingSet, std::ssize(working_));
    const Index n_added = std::min({std::ssize(candidates), room, 2 * n_violators + room / 8});
    std::ranges::nth_element(candidates, candidates.begin() + n_added, {},
                             [&](Index j) { return -nearness[j]; });
    working_.insert(working_.end(), candidates.begin(), candidates.begin() + n_added);
    std::ranges::sort(working_);
    return n_violators <= n_added && n_violators <= 1 + room / 16;
  }

  void solve_working_set(double goal, Progress& progress) {
    const double sweep_cost = quadratic_.focus(working_) + 100.0 * working_.size();
    Extrapolation extrapolation(take_columns(norms_, working_));
    n_newton_steps_ = 0;
    for (double spent = 0, mark = kInfinity;;) {
      check_interrupt();
      ++progress.sweeps;
      double worst = 0;
      Indices face;
      for (Index place = 0; place < std::ssize(working_); ++place) {
        const Index j = working_[place];
        const double minus_gradient = pull_at(place),
                     target = d_[j] * curvature_[j] + minus_gradient;
        worst = std::max(worst, violation(j, minus_gradient));
        set(place,
            std::max(lower_[j],
                     std::copysign(std::max(std::abs(target) - kinks_.l1[j] / 2, 0.0), target) /
                             curvature_[j] +
                         0.0));
        if (is_free(j)) face.push_back(place);
      }
      const Index m = std::ssize(face);
      spent_since_check_ += sweep_cost;
      n_idle_sweeps_ = worst < mark / 2 ? 0 : n_idle_sweeps_ + 1;
      if (n_idle_sweeps_ == 0) mark = worst;
      if (worst <= goal || must_stop(progress, m)) return;
      // A Newton step is taken once the sweeps have cost as much, which at most doubles the time.
      if ((spent += sweep_cost) >= newton_cost(m) && m > 0 && m <= kMostNewton) {
        newton_step(face);
        ++n_newton_steps_;
        spent = 0;
      } else if (newton_cost(m) > kDistantNewton * sweep_cost) {
        if (const auto guess = extrapolation.guess_after(take_columns(d_, working_)))
          try_point(*guess, face);
      }
    }
  }

  // Moves the face to this point, short of any kink, and moves back unless the objective falls.
  void try_point(const Vector& point, const Indices& face) {
    const Vector before = take_columns(d_, working_);
    const auto slopes = [&]() -> Vector {
      return Vector::NullaryExpr(std::ssize(face), [&](Index a) {
        return pull_at(face[a]) - std::copysign(kinks_.l1[working_[face[a]]] / 2, before[face[a]]);
      });
    };
    const Vector first_slopes = slopes();
    for (const Index place : face) {
      const double end = point[place] * before[place] > 0 ? point[place] : 0;
      set(place, std::max(end, lower_[working_[place]]));
    }
    const Vector change = take_columns(take_columns(d_, working_) - before, face);
    if (change.dot(first_slopes + slopes()) > 0) return;
    for (const Index place : face) set(place, before[place]);
  }

  // Goes towards the minimiser for the present signs, holding coefficients that reach a kink. Where
  // the face is singular the damped step runs along its null space until one does.
  void newton_step(const Indices& face) {
    const Index m = std::ssize(face);
    Matrix hessian = quadratic_.block(face);
    Vector at(m), slope(m), least(m), most(m);
    for (Index a = 0; a < m; ++a) {
      const Index j = working_[face[a]];
      // Above its own rounding, so that a gain which it shows is real.
      hessian(a, a) = curvature_[j] * (1 + 16 * kEpsilon * m);
      at[a] = d_[j];
      slope[a] = pull_at(face[a]) - std::copysign(kinks_.l1[j] / 2, d_[j]);
      least[a] = std::max(lower_[j], d_[j] > 0 && kinks_.l1[j] > 0 ? 0 : -kInfinity);
      most[a] = d_[j] < 0 && kinks_.l1[j] > 0 ? 0 : kInfinity;
    }
    mirror_upper(hessian);
    Matrix factor = hessian;

    if (!cholesky(factor)) return;
    zero_below_diagonal(factor);
    Indices open = index_range(m), held;
    for (int round = 0; round < kMostRounds && !open.empty(); ++round) {
      hold(held, factor);
      Vector step = Vector::Zero(m), best = at, best_image = Vector::Zero(m);
      for (const Index a : open) step[a] = slope[a];
      solve_factored(factor, Matrix::Map(step.data(), m, 1));
      double first_kink = 1, best_gain = 0;
      for (const Index a : open)
        if (step[a] != 0)
          first_kink = std::min(first_kink, ((step[a] < 0 ? least[a] : most[a]) - at[a]) / step[a] *
                                                (1 + 4 * kEpsilon));
      for (double length = 1;;
           length = length < 1e-3 ? first_kink : std::max(length / 3, first_kink)) {
        const Vector point = (at + length * step).cwiseMax(least).cwiseMin(most),
                     change = point - at;
        const Vector image = product(hessian, change.transpose()).transpose();
        if (const double gain = change.dot(2 * slope - image); gain > best_gain)
          std::tie(best, best_image, best_gain) = std::tie(point, image, gain);
        if (length <= first_kink) break;
      }
      at = best;
      slope -= best_image;
      const auto stopped = std::ranges::stable_partition(
          open, [&](Index a) { return at[a] != least[a] && at[a] != most[a]; });
      if (stopped.empty()) break;
      held.assign(stopped.begin(), stopped.end());
      open.resize(open.size() - held.size());
    }
    for (Index a = 0; a < m; ++a) set(face[a], at[a]);
  }

  Quadratic& quadratic_;
  const Kinks& kinks_;
  const Magnitudes& magnitudes_;
  const Stopping& stopping_;
  const Vector& ridge_;
  const Vector lower_, curvature_, norms_, units_;
  Vector d_;  // the coefficients less their prior mean
  Vector at_zero_;
  Indices working_;
  int n_newton_steps_ = 0;
  Index n_idle_sweeps_ = 0;

  std::optional<Indices> checked_face_;
  Matrix face_factor_;
  double inverse_norm_ = 0;  // of the face's Hessian, with unit columns
  double spent_since_check_ = 0;
};

}  // namespace

Progress descend(Quadratic& quadratic, const Vector& ridge, const Kinks& kinks,
                 const Magnitudes& magnitudes, const Stopping& stopping, Vector& coef) {
  Descent descent(quadratic, ridge, kinks, magnitudes, stopping, coef);
  const Progress progress = descent.run();
  coef = descent.coef();
  return progress;
}

}  // namespace ridgekit

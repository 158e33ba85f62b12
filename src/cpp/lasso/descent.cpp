#include "lasso/descent.hpp"

#include "lasso/extrapolation.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

// A slope's rounding, for a unit column, as a share of the terms of the residual.
constexpr double kRounding = 16 * kEpsilon;

// An error within the direct solvers' bound is accepted whatever the tolerance, provided that it
// leaves each coefficient seven digits.
constexpr double kDirectError = 1e-10, kMostRelativeError = 1e-7;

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

// Beyond this, or beyond a share of the inverse of its damping, a Cholesky factor says nothing but
// that the columns may be dependent.
constexpr double kSingularInverse = 1e12, kMostDampedShare = 0.1;

// A bound on the error that is this far inside the tolerance need not be sharpened.
constexpr double kAmpleMargin = 8;

// Along a path, Newton steps alone are tried for this many changes of face, each of which admits at
// most these few coefficients and a share of those that are free.
constexpr int kMostPivots = 8;
constexpr Index kFewEntering = 32;
constexpr double kEnteringShare = 0.5;

class Descent {
 public:
  Descent(Quadratic& quadratic, const Vector& ridge, const Kinks& kinks,
          const Magnitudes& magnitudes, const Stopping& stopping, Trail& trail, const Vector& coef)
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
        d_((curvature_.array() > 0).select(coef - kinks.mean, 0).cwiseMax(lower_)) {
    if (trail.ridge.size() == 0 || trail.ridge != ridge) factor_.clear();
    trail.ridge = ridge;
    if (trail.at_zero.size() == 0)
      trail.at_zero = trail.at_latest = quadratic.restart(trail.latest = Vector::Zero(coef.size()));
  }

  Vector coef() const { return kinks_.mean + d_; }

  Progress run() {
    Progress progress;
    std::vector<Trail::Step>& steps = trail_.steps;
    Vector minus_gradient = trail_.latest == d_ ? Vector(trail_.at_latest - ridge_.cwiseProduct(d_))
                                                : whole_minus_gradient();
    if (!steps.empty()) pivot(minus_gradient, progress);
    progress.gap = kNaN;
    iterate(minus_gradient, progress);
    if (std::isnan(progress.gap)) progress.gap = duality_gap(minus_gradient);
    if (steps.size() == 2) steps.erase(steps.begin());
    steps.push_back({kinks_.l1.sum(), std::move(minus_gradient)});
    if (!progress.is_converged) steps.clear();
    return progress;
  }

 private:
  void iterate(Vector& minus_gradient, Progress& progress) {
    for (double goal = kInfinity;; minus_gradient = whole_minus_gradient()) {
      const Vector slopes = all_downhill(minus_gradient);
      const double worst = std::max(slopes.maxCoeff(), 0.0);
      if (!minus_gradient.allFinite() || !std::isfinite(worst)) return;

      const Indices face = free_coefficients();
      const Index m = std::ssize(face);
      const double floor = slope_floor();
      const bool is_at_floor = worst <= floor, is_last = is_at_floor || must_stop(progress, m),
                 has_vanished =
                     is_at_floor && floor <= kDirectError * residual_norm(minus_gradient);
      progress.is_converged = (has_vanished && m > kLargeFace) || (is_at_floor && interpolates(m));
      if (progress.is_converged) return;

      Vector resting = slopes;
      for (const Index j : face) resting[j] = -kInfinity;
      const bool is_face_settled = resting.maxCoeff() <= floor;
      if (is_face_settled && m <= kMostNewton &&
          (is_last ||
           factor_.cost(face, quadratic_) <= std::max(spent_since_check_, kCheapNewton))) {
        const Verdict verdict = check_face(face, minus_gradient, resting, progress.gap);
        const bool is_costly = double(magnitudes_.n_samples) * m * m > kCostlyFactor;
        progress.is_converged = verdict == Verdict::shown ||
                                (verdict == Verdict::undecided && has_vanished && is_costly);
        if (progress.is_converged || verdict == Verdict::inaccurate) return;
        if (verdict == Verdict::moved) continue;
      }
      if (is_last) return;

      const Index n_violators = (resting.array() > 0).count();
      // Violators are a poor guess at those that will be active, until some have been fitted.
      progress.is_outgrown = m > 0 && m + n_violators > stopping_.most_active;
      if (progress.is_outgrown) return;
      const bool is_complete = choose_working_set(slopes, n_violators);
      // A set that lacks violators is only solved roughly, and one that none has challenged finely.
      const double gain = !is_complete ? 0.1 : n_violators > 0 ? 1e-3 : 1e-7;
      goal = std::max(gain * (is_complete ? std::min(worst, goal) : worst), 0.5 * floor);
      solve_working_set(goal, progress);
    }
  }

  enum class Verdict {
    shown,       // d is now the minimiser, within the tolerance
    moved,       // d is now the minimiser on the face, and the other slopes must be taken again
    inaccurate,  // rounding alone is beyond the tolerance
    undecided    // the face is wrong or singular, or another coefficient is about to enter
  };

  bool is_free(Index j) const { return d_[j] != 0 && d_[j] > lower_[j]; }
  Indices free_coefficients() const {
    Indices face;
    for (Index j = 0; j < d_.size(); ++j)
      if (is_free(j)) face.push_back(j);
    return face;
  }

  // The size of the terms of the residual that do not depend on d.
  double fixed_size() const {
    return magnitudes_.target_norm + kinks_.mean.cwiseProduct(norms_).norm();
  }
  // Slopes below this are rounding.
  double slope_floor() const { return kRounding * (fixed_size() + d_.cwiseAbs().dot(norms_) / 4); }
  // NaN if unknown.
  double residual_norm(const Vector& minus_gradient) const {
    return std::sqrt(std::max(quadratic_.constant - d_.dot(trail_.at_zero + minus_gradient), 0.0));
  }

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
  Verdict check_face(const Indices& free, const Vector& minus_gradient, const Vector& resting,
                     double& gap) {
    const bool is_repeat = free == checked_face_;
    checked_face_ = free;
    spent_since_check_ = 0;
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
      clearance = std::min(clearance,
                           norms[a] * std::min(at[a] > 0 ? end[a] : -end[a], end[a] - lower_[j]));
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
    if (m > 0 &&
        error > std::max(stopping_.tolerance * least_part,
                         std::min(kDirectError * fit_size, kMostRelativeError * least_part)))
      return Verdict::inaccurate;
    gap = rounding * error;
    return Verdict::shown;
  }

  // The fit before this one on a path has nearly the right face, and its factor. So Newton steps
  // alternate with admitting the violators.
  void pivot(Vector& minus_gradient, Progress& progress) {
    const Trail::Step &last = trail_.steps.back(), &before = trail_.steps.front();
    Vector expected = minus_gradient;
    // The lasso's gradient is piecewise linear in l1. Without a slope, nothing enters at first.
    const double ratio = (kinks_.l1.sum() - last.strength) / (last.strength - before.strength);
    if (std::isfinite(ratio))
      expected += ratio * (last.minus_gradient - before.minus_gradient);
    else
      expected.setZero();
    for (int round = 0; round < kMostPivots && progress.sweeps < stopping_.max_sweeps; ++round) {
      check_interrupt();
      Indices face = free_coefficients();
      const Index n_free = std::ssize(face);
      if (n_free > (quadratic_.is_dense() && ridge_.isZero(0) ? kMostNewton : kLargeFace)) break;
      Vector sides = d_.cwiseSign();
      const double floor = slope_floor();
      const Vector slopes = all_downhill(expected);
      for (Index j = 0; j < d_.size(); ++j) {
        if (!(slopes[j] > floor) || is_free(j)) continue;
        face.push_back(j);
        if (sides[j] == 0) sides[j] = std::copysign(1.0, expected[j]);
      }
      const Index n_entering = std::ssize(face) - n_free;
      if ((round > 0 && n_entering == 0) || n_entering > kFewEntering + kEnteringShare * n_free ||
          !factor_.become(face, quadratic_, curvature_))
        break;
      ++progress.sweeps;
      face = factor_.members();
      const Vector end =
          newton_point(take_columns(sides, face), take_columns(minus_gradient, face));
      put_columns(end, face, d_);
      expected = minus_gradient = whole_minus_gradient();
    }
  }

  Vector whole_minus_gradient() {
    trail_.at_latest = quadratic_.restart(trail_.latest = d_);
    return trail_.at_latest - ridge_.cwiseProduct(d_);
  }
  double pull_at(Index place) const {
    return quadratic_.minus_gradient(place) - ridge_[working_[place]] * d_[working_[place]];
  }

  void set(Index place, double value) {
    double& own = d_[working_[place]];
    if (value != own) quadratic_.move(place, value - std::exchange(own, value));
  }

  // The steepest slope downhill along a coordinate, for a unit column. Negative if both ways rise.
  double downhill(Index j, double minus_gradient) const {
    const double half = half_l1_[j], up = minus_gradient - (d_[j] >= 0 ? half : -half),
                 down = -minus_gradient - (d_[j] <= 0 ? half : -half);
    return (d_[j] > lower_[j] ? std::max(up, down) : up) * units_[j];
  }
  // The same for every coordinate. Those at zero, which are most, go by vectors.
  Vector all_downhill(const Vector& minus_gradient) const {
    Vector slopes = (minus_gradient.cwiseAbs() - half_l1_).cwiseProduct(units_);
    for (Index j = 0; j < d_.size(); ++j)
      if (d_[j] != 0 || kinks_.is_positive) slopes[j] = downhill(j, minus_gradient[j]);
    return slopes;
  }
  double violation(Index j, double minus_gradient) const {
    return std::max(downhill(j, minus_gradient), 0.0);
  }

  // The lesser of two: with the ridge as extra rows and the residual scaled to be feasible, and
  // with the ridge's own conjugate. Where neither applies, the squared violations stand in.
  double duality_gap(const Vector& minus_gradient) const {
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
                 of_lasso =
                     std::max(0.0, (1 - s) * (1 - s) * squares + kinks_.l1.dot(d_.cwiseAbs()) -
                                       2 * s * d_.dot(minus_gradient));
    return s > 0 || by_ridge < kInfinity ? std::clamp(by_ridge, 0.0, of_lasso) : violations();
  }

  // The non-zero coefficients, and up to as many again of those nearest to entering. Returns
  // whether every violator is in.
  bool choose_working_set(const Vector& slopes, Index n_violators) {
    const Index room = std::max<Index>(kLeastWorkingSet, (d_.array() != 0).count()),
                n_added = std::min(room, 2 * n_violators + (n_violators > 0 ? room / 8 : 0));
    std::vector<std::pair<double, Index>> nearest;
    double least = n_added > 0 ? -kInfinity : kInfinity;
    const auto prune = [&] {
      if (std::ssize(nearest) <= n_added) return;
      std::nth_element(nearest.begin(), nearest.begin() + n_added, nearest.end(), std::greater());
      least = nearest[n_added].first;
      nearest.resize(n_added);
    };
    working_.clear();
    for (Index j = 0; j < d_.size(); ++j) {
      if (d_[j] != 0 && curvature_[j] > 0) {
        working_.push_back(j);
      } else if (slopes[j] > least && curvature_[j] > 0) {
        nearest.emplace_back(slopes[j], j);
        if (std::ssize(nearest) >= 4 * n_added) prune();
      }
    }
    prune();
    for (const auto& entering : nearest) working_.push_back(entering.second);
    std::ranges::sort(working_);
    return n_violators <= n_added && n_violators <= 1 + room / 16;
  }

  void solve_working_set(double goal, Progress& progress) {
    const double sweep_cost = quadratic_.focus(working_) + 100.0 * working_.size();
    Extrapolation extrapolation(take_columns(norms_, working_));
    n_newton_steps_ = 0;
    for (double spent = 0, mark = kInfinity, newton_cost = 0;;) {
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
      if ((spent += sweep_cost) >= newton_cost)
        newton_cost = factor_.cost(coordinates(face), quadratic_);
      if (spent >= newton_cost && m > 0 && m <= kMostNewton) {
        newton_step(face);
        ++n_newton_steps_;
        spent = newton_cost = 0;
      } else if (newton_cost > kDistantNewton * sweep_cost) {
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

  Indices coordinates(Indices places) const {
    for (Index& place : places) place = working_[place];
    return places;
  }

  void newton_step(const Indices& face) {
    if (!factor_.become(coordinates(face), quadratic_, curvature_)) return;
    Indices places = factor_.members();
    const Index m = std::ssize(places);
    const Vector sides = take_columns(d_, places).cwiseSign();
    for (Index& j : places) j = std::ranges::lower_bound(working_, j) - working_.begin();
    const Vector end =
        newton_point(sides, Vector::NullaryExpr(m, [&](Index a) { return pull_at(places[a]); }));
    for (Index a = 0; a < m; ++a) set(places[a], end[a]);
  }

  // Goes towards the minimiser for the factor's members on these sides of zero. Those that reach a
  // kink stay there, and leave the factor. Where the face is singular the damped step runs along
  // its null space until one does.
  Vector newton_point(const Vector& sides, const Vector& minus_gradient) {
    const Index m = sides.size();
    Vector at(m), slope(m), least(m), most(m), end(m);
    for (Index a = 0; a < m; ++a) {
      const Index j = factor_.members()[a];
      at[a] = d_[j];
      slope[a] = minus_gradient[a] - sides[a] * kinks_.l1[j] / 2;
      least[a] = std::max(lower_[j], sides[a] > 0 && kinks_.l1[j] > 0 ? 0 : -kInfinity);
      most[a] = sides[a] < 0 && kinks_.l1[j] > 0 ? 0 : kInfinity;
    }
    Indices open = index_range(m);
    for (int round = 0; round < kMostRounds && !open.empty(); ++round) {
      const Vector step = factor_.solve(slope);
      double first_kink = 1;
      for (Index a = 0; a < step.size(); ++a)
        if (step[a] != 0)
          first_kink = std::min(first_kink, ((step[a] < 0 ? least[a] : most[a]) - at[a]) / step[a] *
                                                (1 + 4 * kEpsilon));
      if (first_kink == 1) at = (at + step).cwiseMax(least).cwiseMin(most);
      if (first_kink > 0 && first_kink < 1) search_line(step, first_kink, least, most, at, slope);
      put_columns(at, open, end);
      if (first_kink == 1) break;
      Indices going = index_range(step.size());
      std::erase_if(going, [&](Index a) { return at[a] == (step[a] < 0 ? least[a] : most[a]); });
      if (going.size() == open.size()) break;
      factor_.keep(going);
      for (Vector* values : {&at, &slope, &least, &most}) *values = take_columns(*values, going);
      for (Index& a : going) a = open[a];
      open = std::move(going);
    }
    return end;
  }

  // Moves `at` by the best of a few lengths of the step, projected on the bounds.
  void search_line(const Vector& step, double first_kink, const Vector& least, const Vector& most,
                   Vector& at, Vector& slope) const {
    Vector best = at, best_image = Vector::Zero(at.size());
    double best_gain = 0;
    for (double length = 1;;
         length = length < 1e-3 ? first_kink : std::max(length / 3, first_kink)) {
      const Vector point = (at + length * step).cwiseMax(least).cwiseMin(most), change = point - at,
                   image = factor_.times(change);
      if (const double gain = 2 * change.dot(slope) - image.squaredNorm(); gain > best_gain)
        std::tie(best, best_image, best_gain) = std::tie(point, image, gain);
      if (length <= first_kink) break;
    }
    at = best;
    slope -= factor_.transposed_times(best_image);
  }

  Quadratic& quadratic_;
  const Kinks& kinks_;
  const Magnitudes& magnitudes_;
  const Stopping& stopping_;
  const Vector& ridge_;
  Trail& trail_;
  FaceCholesky& factor_;
  const Vector lower_, curvature_, norms_, units_, half_l1_;
  Vector d_;         // the coefficients less their prior mean
  Indices working_;  // rising
  int n_newton_steps_ = 0;
  Index n_idle_sweeps_ = 0;

  std::optional<Indices> checked_face_;
  double spent_since_check_ = 0;
};

}  // namespace

Progress descend(Quadratic& quadratic, const Vector& ridge, const Kinks& kinks,
                 const Magnitudes& magnitudes, const Stopping& stopping, Trail& trail,
                 Vector& coef) {
  Descent descent(quadratic, ridge, kinks, magnitudes, stopping, trail, coef);
  const Progress progress = descent.run();
  coef = descent.coef();
  return progress;
}

}  // namespace ridgekit

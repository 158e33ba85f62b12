#include "lasso/descent.hpp"

#include "lasso/bounded_newton.hpp"
#include "lasso/extrapolation.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

// A smaller working set would spend more on finding violators than on sweeps.
constexpr Index kLeastWorkingSet = 128;
// The factor of a larger face would take more memory and time than the sweeps that it saves.
constexpr Index kMostNewton = 6000;

// The share of the steepest slope that a working set is solved to: roughly if it lacks violators,
// closely if it has them all, and finely if there are none to challenge it.
constexpr double kRoughGain = 0.1, kCloseGain = 1e-3, kFineGain = 1e-7;

// A Newton step with fewer multiply-adds than this is not worth putting off.
constexpr double kCheapNewton = 1e6;

// Descent gives up after this many Newton steps on one working set, or after half of its sweeps if
// those are at least this many.
constexpr int kMostNewtonSteps = 12;
constexpr Index kLeastPatience = 100;
// Or after this many sweeps in which the steepest slope has not halved.
constexpr Index kMostIdleSweeps = 1000;

// Extrapolation pays where a Newton step costs more sweeps than this.
constexpr double kDistantNewton = 16;

// Beyond this many free coefficients, or multiply-adds in their QR factor, slopes that have
// vanished beside the residual are evidence enough. A direct solver's bound rests on the same.
constexpr Index kLargeFace = 1000;
constexpr double kCostlyFactor = 1e10;

// Along a path, Newton steps alone are tried for this many changes of face, each of which admits at
// most these few coefficients and a share of those that are free.
constexpr int kMostPivots = 8;
constexpr Index kFewEntering = 32;
constexpr double kEnteringShare = 0.5;

class Descent : public Candidate {
 public:
  Descent(Quadratic& quadratic, const Vector& ridge, const Kinks& kinks,
          const Magnitudes& magnitudes, const Stopping& stopping, Trail& trail, const Vector& coef)
      : Candidate(quadratic, ridge, kinks, magnitudes, stopping, trail, coef) {
    if (trail.ridge.size() == 0 || trail.ridge != ridge) factor_.clear();
    trail.ridge = ridge;
    if (trail.at_zero.size() == 0)
      trail.at_zero = trail.at_latest = quadratic.restart(trail.latest = Vector::Zero(coef.size()));
  }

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
        spent_since_check_ = 0;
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
      const double gain = !is_complete ? kRoughGain : n_violators > 0 ? kCloseGain : kFineGain;
      goal = std::max(gain * (is_complete ? std::min(worst, goal) : worst), 0.5 * floor);
      solve_working_set(goal, progress);
    }
  }

  // A face too large for Newton steps would keep the other method far longer, so descent goes on
  // for as long as it gains.
  bool must_stop(const Progress& progress, Index n_free) const {
    const Index patience = std::max(stopping_.max_sweeps / 2, kLeastPatience);
    return progress.sweeps >= stopping_.max_sweeps || n_newton_steps_ >= kMostNewtonSteps ||
           (progress.sweeps >= patience && n_free <= kMostNewton) ||
           n_idle_sweeps_ >= std::min(patience, kMostIdleSweeps);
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
  double minus_gradient_at(Index place) const {
    return quadratic_.minus_gradient(place) - ridge_[working_[place]] * d_[working_[place]];
  }

  void set(Index place, double value) {
    double& own = d_[working_[place]];
    if (value != own) quadratic_.move(place, value - std::exchange(own, value));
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
        const double minus_gradient = minus_gradient_at(place),
                     target = d_[j] * curvature_[j] + minus_gradient;
        worst = std::max(worst, downhill(j, minus_gradient));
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
        return minus_gradient_at(face[a]) -
               std::copysign(kinks_.l1[working_[face[a]]] / 2, before[face[a]]);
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
    const Vector end = newton_point(
        sides, Vector::NullaryExpr(m, [&](Index a) { return minus_gradient_at(places[a]); }));
    for (Index a = 0; a < m; ++a) set(places[a], end[a]);
  }

  // Goes towards the minimiser for the factor's members on these sides of zero.
  Vector newton_point(const Vector& sides, const Vector& minus_gradient) {
    const Index m = sides.size();
    Vector at(m), slope(m), least(m), most(m);
    for (Index a = 0; a < m; ++a) {
      const Index j = factor_.members()[a];
      at[a] = d_[j];
      slope[a] = minus_gradient[a] - sides[a] * kinks_.l1[j] / 2;
      least[a] = std::max(lower_[j], sides[a] > 0 && kinks_.l1[j] > 0 ? 0 : -kInfinity);
      most[a] = sides[a] < 0 && kinks_.l1[j] > 0 ? 0 : kInfinity;
    }
    return bounded_newton(factor_, at, slope, least, most);
  }

  Indices working_;  // rising
  int n_newton_steps_ = 0;
  Index n_idle_sweeps_ = 0;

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

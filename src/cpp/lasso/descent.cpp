#include "lasso/descent.hpp"

#include "linalg/cholesky.hpp"
#include "linalg/product.hpp"
#include "linalg/qr.hpp"
#include "linalg/triangular.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

// A violation below this share is rounding.
constexpr double kRounding = 1e-14;
constexpr double kDefaultTolerance = 1e-8;
constexpr Index kLeastWorkingSet = 128, kMostNewton = 6000;

constexpr int kMostRounds = 64;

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
  Descent(Quadratic& quadratic, const SeparableTerms& terms, const Stopping& stopping, Vector& d)
      : quadratic_(quadratic),
        terms_(terms),
        stopping_(stopping),
        d_(d),
        curvature_(quadratic.diagonal + terms.ridge),
        units_((curvature_.array() > 0).select(curvature_.array().rsqrt(), 0)) {}

  Progress run() {
    const Index p = d_.size();
    // The pull at a prior mean that predicts far beyond Y would make any tolerance too loose.
    const double scale_of_targets =
        terms_.mean.isZero(0)
            ? kInfinity
            : (quadratic_.restart(-terms_.mean) + terms_.ridge.cwiseProduct(terms_.mean))
                  .cwiseAbs()
                  .cwiseProduct(units_)
                  .maxCoeff();
    at_zero_ = quadratic_.restart(Vector::Zero(p));
    d_ = (curvature_.array() > 0).select(d_, 0).cwiseMax(terms_.lower);
    Vector pull = d_.isZero(0) ? at_zero_ : whole_pull();
    const double scale =
        std::max(at_zero_.cwiseAbs().cwiseProduct(units_).maxCoeff(),
                 terms_.lower.cwiseMax(0).cwiseProduct(curvature_.cwiseSqrt()).maxCoeff());
    double goal = kInfinity;
    for (Progress progress;; pull = whole_pull()) {
      const Vector violations =
          Vector::NullaryExpr(p, [&](Index j) { return violation(j, pull[j]); });
      const double worst = violations.maxCoeff();
      const Gap gap = duality_gap(pull);
      progress.gap = std::isnan(gap.value) ? violations.squaredNorm() : gap.value;
      const bool uses_gap = stopping_.bounds_gap && !std::isnan(gap.value);
      const double rounding =
          kRounding * scale + 4 * kEpsilon * d_.cwiseAbs().dot(curvature_.cwiseSqrt());
      const double allowed =
          stopping_.bounds_gap ? 0 : stopping_.tolerance * std::min(scale, scale_of_targets);
      progress.is_converged =
          worst <= std::max(allowed, rounding) ||
          (uses_gap ? gap.value <= stopping_.tolerance * quadratic_.constant
                    : stopping_.bounds_gap && worst <= 1e-4 * stopping_.tolerance * scale);
      if (progress.is_converged || progress.sweeps >= stopping_.max_sweeps || std::isnan(worst)) {
        // Beside such a mean, d may be unable to hold the digits that were asked for.
        const double size =
            scale_of_targets + (terms_.mean + d_).cwiseAbs().dot(curvature_.cwiseSqrt());
        progress.is_converged &=
            rounding <= std::max(stopping_.tolerance, kDefaultTolerance) * size;
        return progress;
      }

      const bool is_complete = choose_working_set(pull, violations, gap);
      // The gap falls about as the violation does. A set that lacks violators is only solved
      // roughly.
      const double needed =
          uses_gap ? worst * stopping_.tolerance * quadratic_.constant / gap.value : allowed;
      goal = std::max(
          {is_complete ? 1e-3 * std::min(worst, goal) : 0.1 * worst, 0.3 * needed, 0.5 * rounding});
      solve_working_set(goal, progress);
    }
  }

 private:
  struct Gap {
    double value = kNaN, dual_scale = 1, of_lasso = kInfinity;
  };

  Vector whole_pull() { return quadratic_.restart(d_) - terms_.ridge.cwiseProduct(d_); }
  double pull_at(Index place) const {
    return quadratic_.pull(place) - terms_.ridge[working_[place]] * d_[working_[place]];
  }

  void set(Index place, double value) {
    double& own = d_[working_[place]];
    if (value != own) quadratic_.move(place, value - std::exchange(own, value));
  }

  // The steepest slope downhill along a coordinate.
  double violation(Index j, double pull) const {
    const double half = terms_.l1[j] / 2, up = pull - (d_[j] >= 0 ? half : -half),
                 down = -pull - (d_[j] <= 0 ? half : -half);
    return std::max({0.0, up, d_[j] > terms_.lower[j] ? down : 0}) * units_[j];
  }

  // The lesser of two: with the ridge as extra rows and the residual scaled to be feasible, and
  // with the ridge's own conjugate.
  Gap duality_gap(const Vector& pull) const {
    Gap gap;
    if (std::isnan(quadratic_.constant) ||
        !(terms_.lower.array() == 0 || terms_.lower.array() == -kInfinity).all())
      return gap;
    double by_ridge = 0;
    for (Index j = 0; j < d_.size(); ++j) {
      const double half = terms_.l1[j] / 2, ridge = terms_.ridge[j],
                   of_data = pull[j] + ridge * d_[j];
      const auto size = [&](double value) {
        return terms_.lower[j] == 0 ? value : std::abs(value);
      };
      if (size(pull[j]) > half) gap.dual_scale = std::min(gap.dual_scale, half / size(pull[j]));
      const double excess = std::max(size(of_data) - half, 0.0);
      by_ridge += terms_.l1[j] * std::abs(d_[j]) + (ridge * d_[j] - 2 * of_data) * d_[j] +
                  (excess > 0 ? excess * excess / ridge : 0);
    }
    const double squares = std::max(quadratic_.constant - d_.dot(at_zero_ + pull), 0.0),
                 s = gap.dual_scale;
    gap.of_lasso = std::max(
        0.0, (1 - s) * (1 - s) * squares + terms_.l1.dot(d_.cwiseAbs()) - 2 * s * d_.dot(pull));
    if (s > 0 || by_ridge < kInfinity) gap.value = std::clamp(by_ridge, 0.0, gap.of_lasso);
    return gap;
  }

  // The non-zero coefficients, and as many again of those nearest to entering that the gap does not
  // prove to be zero. Returns whether every violator is in.
  bool choose_working_set(const Vector& pull, const Vector& violations, const Gap& gap) {
    const double radius = std::sqrt(gap.of_lasso);
    working_.clear();
    Indices candidates;
    Vector nearness(d_.size());
    for (Index j = 0; j < d_.size(); ++j) {
      const double size = terms_.lower[j] == 0 ? pull[j] : std::abs(pull[j]),
                   half = terms_.l1[j] / 2;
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
    for (double spent = 0; progress.sweeps < stopping_.max_sweeps;) {
      check_interrupt();
      ++progress.sweeps;
      double worst = 0;
      Indices face;
      for (Index place = 0; place < std::ssize(working_); ++place) {
        const Index j = working_[place];
        const double pull = pull_at(place), target = d_[j] * curvature_[j] + pull;
        worst = std::max(worst, violation(j, pull));
        set(place,
            std::max(terms_.lower[j],
                     std::copysign(std::max(std::abs(target) - terms_.l1[j] / 2, 0.0), target) /
                             curvature_[j] +
                         0.0));
        if (d_[j] != 0 && d_[j] > terms_.lower[j]) face.push_back(place);
      }
      // A Newton step is taken once the sweeps have cost as much, which at most doubles the time.
      const double m = face.size(), newton_cost = quadratic_.block_cost(m) + m * m * (m / 6 + 100);
      const bool is_due =
          (spent += sweep_cost) >= newton_cost || (worst <= goal && newton_cost < 1e6);
      if (is_due && m > 0 && m <= kMostNewton) {
        newton_step(face);
        spent = 0;
      }
      if (worst <= goal) return;
    }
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
      slope[a] = pull_at(face[a]) - std::copysign(terms_.l1[j] / 2, d_[j]);
      least[a] = std::max(terms_.lower[j], d_[j] > 0 && terms_.l1[j] > 0 ? 0 : -kInfinity);
      most[a] = d_[j] < 0 && terms_.l1[j] > 0 ? 0 : kInfinity;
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
  const SeparableTerms& terms_;
  const Stopping& stopping_;
  Vector& d_;
  const Vector curvature_, units_;
  Vector at_zero_;
  Indices working_;
};

}  // namespace

Progress descend(Quadratic& quadratic, const SeparableTerms& terms, const Stopping& stopping,
                 Vector& d) {
  return Descent(quadratic, terms, stopping, d).run();
}

}  // namespace ridgekit

#include "evidence/surface.hpp"

#include "evidence/newton.hpp"
#include "linalg/product.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

using Point = Surface::Point;

constexpr int kMostClimbSteps = 200, kMostClimbHalvings = 12;
// In ln alpha: the longest Newton step and fixed-point step, and one that leaves only its square.
constexpr double kLongestStep = 4, kLongestLeap = 12, kFinalStep = 2e-5;
// A step that promises less than this in twice the log evidence is on level ground.
constexpr double kLevelGain = 1e-10;
// Steps whose gain is lost in the rounding of the value follow the gradient alone, so many times.
constexpr int kMostBlindSteps = 6;

// With fewer degrees of freedom, a penalty's effect is nearly proportional to alpha or to its
// inverse, and Newton's steps in ln alpha would only crawl.
constexpr double kSlightEffect = 0.3;
// The effect that is left of a penalty that another one takes over from, and one that is rounding.
constexpr double kVanishedEffect = 1e-9, kRoundedEffect = 1e-13;
constexpr int kMostJumps = 2;
// However ill-conditioned the start, a greater effect there is real.
constexpr double kMostRoundedEffect = 1e-8;

// Other peaks are sought along each alpha and along all together, within this many multiply-adds.
constexpr double kScanBudget = 3e8;
// In ln alpha: the scan's step, how far below the start it begins and below the end it stops.
constexpr double kScanStep = 2, kScanBelowStart = 16, kScanBelowEnd = 14;
constexpr int kMostScans = 4;
// Around another peak the step is halved so many times, since its top may lie between two steps.
constexpr int kScanHalvings = 6;
constexpr double kHigherPeak = 1e-6;

// Against the greatest, a smaller ratio of the data to a penalty is the rounding of a zero.
constexpr double kRoundedRatio = 1e-26;

// With fewer residual degrees of freedom, the fit interpolates.
constexpr double kInterpolating = 1e-4;
// A climb gives up this far past its limit on the amplification.
constexpr double kHopeless = 1e4;

// On the peak that lies within a step of the scan from `top`, where it has this value.
void close_in(FunctionRef<double(double)> value_at, double top, double value) {
  for (int halving = 1; halving <= kScanHalvings; ++halving) {
    const double step = std::ldexp(kScanStep, -halving);
    for (const double place : {top - step, top + step})
      if (const double found = value_at(place); found > value)
        std::tie(top, value) = std::pair{place, found};
  }
}

class Climber {
 public:
  Climber(const Surface& surface, double limit)
      : surface_(surface), limit_(limit), low_(surface.low), jumps_(surface.start.size()) {}

  // At the start, each penalty is about as strong as its data. So one with no effect there has none
  // anywhere: what it covers is empty, or the unpenalised part fits it. It is held at its greatest
  // alpha, which leaves the model without it. Returns those penalties.
  Indices start() {
    here = at(surface_.start);
    Indices idle;
    if (is_hopeless()) return idle;
    for (Index j = 0; j < low_.size(); ++j) {
      const double noise = 4 * kEpsilon * here.amplification * surface_.widths[j];
      if (effect(j) > std::clamp(noise, kRoundedEffect, kMostRoundedEffect)) continue;
      idle.push_back(j);
      low_[j] = surface_.high[j];
    }
    if (std::ssize(idle) == low_.size()) throw_constant_design();
    if (!idle.empty()) here = at(surface_.start);
    return idle;
  }

  // False if it failed or did not converge.
  bool climb_from(const Vector& log_alphas) {
    here = at(log_alphas);
    return climb();
  }

  bool climb() {
    std::ranges::fill(jumps_, 0);
    bool leaps = true;
    for (int n_steps = 0, n_blind = 0; n_steps < kMostClimbSteps; ++n_steps) {
      if (is_hopeless()) return false;
      if ((leaps = leaps && leap())) continue;
      const Vector gradient = here.gradient();
      Vector step = newton_step(gradient);
      if (jump(gradient, step)) continue;
      const double length = step.cwiseAbs().maxCoeff(), gain = gradient.dot(step);
      if (gain < kLevelGain && length > kFinalStep) return true;
      if (length > kLongestStep) step *= kLongestStep / length;
      if (length > 0 && !backtrack(step)) return gain < std::sqrt(kLevelGain) + rounding();
      if (length <= kFinalStep || (gain < rounding() && ++n_blind == kMostBlindSteps)) return true;
    }
    return false;
  }

  // A point that is higher than this peak, if the scan passes one.
  std::optional<Vector> scan() const {
    const Vector first = surface_.start.array() - kScanBelowStart,
                 last = surface_.high.array() - kScanBelowEnd;
    if ((last - first).sum() / kScanStep * surface_.cost > kScanBudget) return {};
    std::optional<Vector> best;
    const double margin = kHigherPeak + rounding();
    double highest = here.value + margin;
    const auto visit = [&](const Vector& trial) {
      const double value = surface_.at(within_range(trial), Surface::Derivatives::unwanted).value;
      if (value > highest) std::tie(highest, best) = std::pair{value, trial};
      return value;
    };
    for (Index j = 0; j < first.size(); ++j) {
      Vector trial = here.log_alphas;
      const auto value_at = [&](double place) { return trial[j] = place, visit(trial); };
      double before = kInfinity, middle = kInfinity;
      for (double place = first[j]; place < last[j]; place += kScanStep) {
        const double after = value_at(place), top = place - kScanStep;
        if (middle > std::max(before, after) && middle - std::min(before, after) > margin &&
            std::abs(top - here.log_alphas[j]) > kScanStep)
          close_in(value_at, top, middle);
        before = std::exchange(middle, after);
      }
    }
    for (double down = kScanStep; down <= kScanBelowStart && first.size() > 1; down += kScanStep)
      visit(surface_.start.array() - down);
    return best;
  }

  Point here;

 private:
  bool is_hopeless() const { return !here.exists() || here.amplification > kHopeless * limit_; }

  Vector within_range(const Vector& log_alphas) const {
    return log_alphas.cwiseMax(low_).cwiseMin(surface_.high);
  }

  Point at(const Vector& log_alphas) const {
    check_interrupt();
    return surface_.at(within_range(log_alphas), Surface::Derivatives::wanted);
  }

  // Of the value.
  double rounding() const {
    const double terms = double(surface_.n_free) * here.triangle.rows();
    return 16 * kEpsilon * (std::abs(here.value) + terms * here.amplification);
  }

  double effect(Index j) const { return std::max(here.dof[j], here.demand[j]); }

  bool can_move(Index j, double direction) const {
    return effect(j) > kRoundedEffect &&
           (direction > 0 ? here.log_alphas[j] < surface_.high[j] : here.log_alphas[j] > low_[j]);
  }

  bool move_by(const Vector& step, double least_gain) {
    // The range can cut a step down to nothing, or to the last one that was refused.
    const Vector place = within_range(here.log_alphas + step);
    if (place == here.log_alphas) return least_gain < 0;
    const bool is_known = refused_.size() && place == refused_;
    if (is_known && !(refused_value_ > here.value + least_gain)) return false;
    Point next = at(place);
    if (!(next.value > here.value + least_gain)) {
      std::tie(refused_, refused_value_) = std::pair{place, next.value};
      return false;
    }
    here = std::move(next);
    return true;
  }

  bool backtrack(Vector step) {
    for (int halving = 0; halving < kMostClimbHalvings; ++halving, step /= 2)
      if (move_by(step, -rounding())) return true;
    return false;
  }

  // The fixed-point step of MacKay, Fellner and Schall, which covers long distances in a few steps.
  bool leap() {
    Vector step = Vector::Zero(here.dof.size());
    bool is_far = false;
    for (Index j = 0; j < step.size(); ++j) {
      if (!(here.dof[j] > 0) || !can_move(j, here.dof[j] - here.demand[j])) continue;
      step[j] = std::clamp(std::log(here.dof[j] / here.demand[j]), -kLongestLeap, kLongestLeap);
      is_far |= std::abs(step[j]) > 1 && effect(j) > kSlightEffect;
    }
    return is_far && move_by(step, 0);
  }

  Vector newton_step(const Vector& gradient) const {
    Indices moving;
    for (Index j = 0; j < gradient.size(); ++j)
      if (can_move(j, gradient[j]) && !(effect(j) < 2 * kVanishedEffect && here.hessian(j, j) < 0))
        moving.push_back(j);
    Vector step = Vector::Zero(gradient.size());
    if (moving.empty()) return step;
    const NewtonStep newton(take_columns(gradient, moving),
                            take_columns(take_rows(here.hessian, moving), moving));
    put_columns(newton.step, moving, step);
    return step;
  }

  // Penalties of slight effect go straight to where they have none, if the evidence rises all the
  // way there as a quadratic in that effect. If it curves upwards, they come back instead.
  bool jump(const Vector& gradient, const Vector& newton) {
    Vector step = newton.cwiseMax(-kLongestStep).cwiseMin(kLongestStep);
    bool has_jump = false;
    for (Index j = 0; j < step.size(); ++j) {
      const double slope = gradient[j], curvature = here.hessian(j, j);
      if (effect(j) > kSlightEffect || jumps_[j] >= 2 * kMostJumps || !can_move(j, slope)) continue;
      if (curvature > 0 && effect(j) < kSlightEffect / 10)
        step[j] = std::copysign(std::log(kSlightEffect / 3 / effect(j)), slope);
      else if (curvature > 0 || std::abs(slope) < -curvature / 2 || slope * newton[j] < 0)
        continue;
      else if (slope > 0)
        step[j] = surface_.high[j] - here.log_alphas[j];
      else if (effect(j) > 2 * kVanishedEffect)
        step[j] = std::log(kVanishedEffect / effect(j));
      else
        continue;
      ++jumps_[j];
      has_jump = true;
    }
    return has_jump && move_by(step, -rounding());
  }

  const Surface& surface_;
  double limit_;
  Vector low_;
  std::vector<int> jumps_;
  Vector refused_;
  double refused_value_ = 0;
};

}  // namespace

Matrix staircase_gram(ConstMatrixRef rows) {
  constexpr Index kStep = 128;
  Matrix gram = zeros(rows.cols(), rows.cols());
  for (Index first = 0; first < rows.rows(); first += kStep) {
    const auto block = rows.middleRows(first, std::min(kStep, rows.rows() - first));
    Index width = block.cols();
    while (width > 0 && block.col(width - 1).isZero(0)) --width;
    add_product(1, block.leftCols(width).transpose(), block.leftCols(width),
                gram.topLeftCorner(width, width), Part::upper);
  }
  return gram;
}

void Surface::set_range(const std::vector<std::vector<double>>& ratios) {
  start = low = high = Vector::Constant(std::ssize(ratios), std::log(kAbove));
  widths = Vector::Zero(start.size());
  for (Index j = 0; j < start.size(); ++j) {
    double sum = 0, log_sum = 0, least = kInfinity, count = 0;
    const double greatest = ratios[j].empty() ? 0 : std::ranges::max(ratios[j]);
    for (const double ratio : ratios[j]) {
      if (!(ratio > kRoundedRatio * greatest)) continue;
      sum += ratio;
      log_sum += std::log(ratio);
      least = std::min(least, ratio);
      ++count;
    }
    if (count == 0) continue;
    widths[j] = count;
    start[j] = log_sum / count;
    low[j] = std::log(kBelow) + std::log(least);
    high[j] = std::log(kAbove) + std::log(sum);
  }
  if (low == high) throw_constant_design();
}

std::optional<Peak> climb(const Surface& surface, double limit) {
  Climber climber(surface, limit);
  Indices idle = climber.start();
  bool is_converged = climber.climb();
  Point best = climber.here;
  for (int n_scans = 0; is_converged && n_scans < kMostScans; ++n_scans) {
    const std::optional<Vector> higher = climber.scan();
    if (!higher) break;
    is_converged = climber.climb_from(*higher);
    best = climber.here;
  }
  if (!best.exists() || !(best.amplification <= limit)) return {};
  const bool fits_exactly =
      surface.n_free - best.dof.sum() < kInterpolating ||
      (best.log_alphas.array() == surface.low.array() && best.dof.array() > kSlightEffect).any();
  return Peak{.alphas = best.log_alphas.array().exp(),
              .penalty_dof = best.dof.cwiseMax(0),
              .triangle = std::move(best.triangle),
              .n_free = surface.n_free,
              .log_shrinkage = best.log_shrinkage,
              .end = fits_exactly ? -1 : best.log_alphas == surface.high,
              .is_converged = is_converged || fits_exactly,
              .idle = std::move(idle),
              .factor = std::move(best.factor)};
}

}  // namespace ridgekit

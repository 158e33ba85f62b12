#include "lasso/active_set.hpp"

#include "lasso/face_factor.hpp"
#include "linalg/triangular.hpp"
#include "runtime/double_double.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

// The working set may always grow by this many, so that small problems are factorised once.
constexpr Index kLeastGrowth = 32;

// Refinement has done what it can after this many rounds that fail to halve its step. It has
// converged if the step then moves the fitted values by less than this share of their terms.
constexpr int kMostIdleRounds = 4;
constexpr double kSettledShare = 1e-10;

// Rounding could make the method cycle, so a round ends after this many steps for each column.
constexpr Index kMostStepsPerColumn = 10;

// The numbers below `size` that are not among `taken`.
Indices complement(Index size, const Indices& taken) {
  Indices others = index_range(size);
  for (const Index i : taken) others[i] = -1;
  std::erase(others, -1);
  return others;
}

// The face holds the coefficients that are free to move. The others rest at a kink: the prior mean,
// even where l1 is zero, or the bound. A "place" is a position in the working set.
class ActiveSet {
 public:
  ActiveSet(const ExactLoss& loss, const Kinks& kinks, Vector& coef)
      : loss_(loss),
        mean_(kinks.mean),
        half_l1_(kinks.l1 / 2),
        norms_(loss.column_norms()),
        bound_(kinks.is_positive ? 0 : -kInfinity),
        high_(coef),
        low_(Vector::Zero(coef.size())) {}

  void run(Index max_sweeps, Progress& progress) {
    double least_travel = kInfinity;
    for (int n_idle = 0; progress.sweeps < max_sweeps;) {
      ++progress.sweeps;
      const Vector minus_gradient = loss_.minus_gradient(high_, low_, mean_), before = high_;
      if (!minus_gradient.allFinite()) return;
      const double size = loss_.target_norm() + norms_.dot(high_.cwiseAbs());
      slope_rounding_ = 64 * kEpsilon * kEpsilon * size;
      if (!factor_) grow_working_set(minus_gradient);
      const bool is_solved = solve_working_set(minus_gradient);

      // The round has changed no slope by more than it has moved the fitted values.
      const double outside = steepest_outside(minus_gradient);
      const bool is_still =
          travel_ <= slope_rounding_ ||
          (outside < -travel_ &&
           ((high_ - before).array().abs() <= kSettledShare * high_.array().abs()).all());
      n_idle = travel_ < least_travel / 2 ? 0 : n_idle + 1;
      least_travel = std::min(least_travel, travel_);
      if (outside > 2 * travel_) {
        grow_working_set(minus_gradient);
        least_travel = kInfinity;
      } else if ((is_solved && is_still) || n_idle >= kMostIdleRounds) {
        progress.is_converged = travel_ <= kSettledShare * size || is_level(minus_gradient);
        progress.is_rank_deficient = is_prior_lost();
        if (progress.is_converged) progress.gap = travel_ * travel_;
        return;
      }
    }
  }

 private:
  // Where a move must stop.
  struct Stop {
    double length;
    Index place = -1;
    double kink = 0;
  };

  double above(Index j, double kink) const { return (high_[j] - kink) + low_[j]; }
  bool is_at_kink(Index j) const { return above(j, mean_[j]) == 0 || above(j, bound_) == 0; }
  // The side of the mean on which a coefficient lies once it starts in this direction.
  double side_towards(Index j, double direction) const {
    const double deviation = above(j, mean_[j]);
    return std::copysign(1.0, deviation == 0 ? direction : deviation);
  }

  // The slope downhill in a direction, for a unit column, less its own rounding.
  double slope(Index j, double minus_gradient, double direction) const {
    if (norms_[j] == 0 || (direction < 0 && above(j, bound_) <= 0)) return -kInfinity;
    const double downhill = direction * (minus_gradient - side_towards(j, direction) * half_l1_[j]);
    return (downhill - 2 * kEpsilon * half_l1_[j]) / norms_[j] - slope_rounding_;
  }
  double steepest(Index j, double minus_gradient) const {
    return std::max(slope(j, minus_gradient, 1), slope(j, minus_gradient, -1));
  }

  // Whether every slope is lost in the rounding of the l1 term, which is then all that moves nearly
  // dependent columns.
  bool is_level(const Vector& minus_gradient) const {
    double rounding = 0;
    for (const Index place : factor_->face())
      rounding = std::max(rounding, half_l1_[working_[place]] / norms_[working_[place]]);
    return std::ranges::all_of(index_range(high_.size()), [&](Index j) {
      return steepest(j, minus_gradient[j]) <= 16 * kEpsilon * rounding;
    });
  }

  Indices outside_working_set() const {
    Indices outside = complement(high_.size(), working_);
    std::erase_if(outside, [&](Index j) { return norms_[j] == 0; });
    return outside;
  }

  double steepest_outside(const Vector& minus_gradient) const {
    double most = -kInfinity;
    for (const Index j : outside_working_set())
      most = std::max(most, steepest(j, minus_gradient[j]));
    return most;
  }

  // Takes in every free coefficient and those nearest to entering, and factorises again.
  void grow_working_set(const Vector& minus_gradient) {
    Indices others = outside_working_set();
    const auto is_free = [&](Index j) { return !is_at_kink(j); };
    std::ranges::copy_if(others, std::back_inserter(working_), is_free);
    std::erase_if(others, is_free);
    const Index n_violators =
        std::ranges::count_if(others, [&](Index j) { return steepest(j, minus_gradient[j]) > 0; });
    const Index n_added =
        std::min(std::ssize(others), kLeastGrowth + std::min(n_violators, std::ssize(working_)));
    std::ranges::partial_sort(others, others.begin() + n_added, {},
                              [&](Index j) { return -steepest(j, minus_gradient[j]); });
    working_.insert(working_.end(), others.begin(), others.begin() + n_added);
    const Index n_free =
        std::ranges::stable_partition(working_, is_free).begin() - working_.begin();

    factor_.reset();
    const Matrix triangle = working_.empty() ? Matrix() : loss_.factor(working_);
    threshold_ = rank_threshold(loss_.summary.moments().n_samples, n_free);
    const double singular = 1 / (threshold_ * threshold_);
    const bool are_independent =
        n_free > 0 &&
        scaled_inverse_norm(triangle.topLeftCorner(n_free, n_free),
                            take_columns(norms_, working_).leftCols(n_free), singular) < singular;
    factor_.emplace(triangle, are_independent ? n_free : 0);
    sides_ = Vector::NullaryExpr(std::ssize(working_),
                                 [&](Index place) { return side_towards(working_[place], 1); });
  }

  // Minimises over the working set, as far as the factor can tell. False if it ran out of steps.
  bool solve_working_set(const Vector& whole_minus_gradient) {
    const Index m = std::ssize(working_);
    minus_gradient_ = take_columns(whole_minus_gradient, working_);
    travel_ = 0;
    is_barred_.assign(m, false);
    for (const Index place : complement(m, factor_->face()))
      if (!is_at_kink(working_[place])) admit(place, sides_[place]);

    Index entering = -1;
    for (Index n_steps = 0; n_steps < kMostStepsPerColumn * (m + 1); ++n_steps) {
      check_interrupt();
      const Stop stop = newton_step();
      if (stop.place >= 0) {
        // Its slope was rounding, since it turned back at once.
        if (stop.place == entering && stop.length == 0) is_barred_[entering] = true;
        continue;
      }
      entering = -1;
      double most = 4 * kEpsilon * travel_;
      for (const Index place : resting_places()) {
        const double own = steepest(working_[place], minus_gradient_[place]);
        if (own > most) std::tie(entering, most) = std::tie(place, own);
      }
      if (entering < 0) return true;
      admit(entering, slope(working_[entering], minus_gradient_[entering], 1) > 0 ? 1 : -1);
    }
    return false;
  }

  Indices resting_places() const {
    Indices places = complement(std::ssize(working_), factor_->face());
    std::erase_if(places, [&](Index place) { return is_barred_[place]; });
    return places;
  }

  // Whether a column that the prior covers depends on the face, and could enter at no cost.
  bool is_prior_lost() const {
    return std::ranges::any_of(index_range(std::ssize(working_)), [&](Index place) {
      const Index j = working_[place];
      const double rounding = slope_rounding_ + kEpsilon * (travel_ + half_l1_[j] / norms_[j]);
      return is_at_kink(j) && loss_.shift * loss_.penalty().diagonal(j) > 0 &&
             std::ranges::count(factor_->face(), place) == 0 &&
             factor_->unexplained_norm(place) <= threshold_ * norms_[j] &&
             steepest(j, minus_gradient_[place]) >= -8 * rounding;
    });
  }

  // Half the slope of the l1 term at each of these places.
  Vector l1_slopes(const Indices& places) const {
    return Vector::NullaryExpr(std::ssize(places), [&](Index a) {
      return sides_[places[a]] * half_l1_[working_[places[a]]];
    });
  }

  // Goes towards the minimiser on the face, as far as the first kink.
  Stop newton_step() {
    const Indices face = factor_->face();
    const Vector image = factor_->solve_transposed(take_columns(minus_gradient_, face) -
                                                   l1_slopes(face)),
                 step = factor_->solve(image);
    const Stop stop = first_stop(face, step, 1);
    minus_gradient_ -= stop.length * factor_->products_with(image);
    travel_ += stop.length * image.norm();
    move(face, step, stop);
    if (stop.place >= 0) factor_->remove(stop.place);
    return stop;
  }

  // Brings a coefficient into the face. If its column depends on those of the face, they first
  // slide along the direction that changes no fitted value, until one of them reaches a kink.
  void admit(Index place, double direction) {
    const Index j = working_[place];
    sides_[place] = side_towards(j, direction);
    for (;;) {
      check_interrupt();
      Indices places = factor_->face();
      Vector null(std::ssize(places) + 1);
      null << -factor_->solve(factor_->explained(place)), 1;
      places.push_back(place);
      const double rounding =
          threshold_ *
          take_columns(take_columns(norms_, working_), places).cwiseProduct(null).norm();
      if (factor_->unexplained_norm(place) > rounding) return factor_->add(place);

      const double l1_slope = l1_slopes(places).dot(null);
      const bool is_tie = std::abs(l1_slope) <=
                          rounding * factor_->solve_transposed(l1_slopes(factor_->face())).norm();
      // A tie goes to the fit with fewer free coefficients.
      const double way = is_tie ? -sides_[place] : -std::copysign(1.0, l1_slope);
      const Stop stop = first_stop(places, way * null, kInfinity);
      if (stop.place < 0 || (is_at_kink(j) && (is_tie || way != direction))) {
        is_barred_[place] = true;
        return;
      }
      travel_ += stop.length * factor_->unexplained_norm(place);
      move(places, way * null, stop);
      if (stop.place == place) return;
      factor_->remove(stop.place);
    }
  }

  Stop first_stop(const Indices& places, const Vector& step, double longest) const {
    Stop stop{longest};
    for (Index a = 0; a < step.size(); ++a) {
      const Index j = working_[places[a]];
      const bool is_above = sides_[places[a]] > 0;
      if (step[a] == 0 || (step[a] > 0 && is_above)) continue;
      const double kink = step[a] > 0 || is_above ? std::max(mean_[j], bound_) : bound_,
                   length = std::max(-above(j, kink) / step[a], 0.0);
      if (length < stop.length) stop = {length, places[a], kink};
    }
    return stop;
  }

  void move(const Indices& places, const Vector& step, const Stop& stop) {
    for (Index a = 0; a < step.size(); ++a) {
      const Index j = working_[places[a]];
      DoubleDouble<> value{high_[j], low_[j]};
      value.add_product(stop.length, step[a]);
      value = value.normalised();
      // Rounding must not carry another coefficient past its own kink.
      const bool is_past_mean = sides_[places[a]] * ((value.high - mean_[j]) + value.low) < 0;
      if (is_past_mean) value = {mean_[j], 0};
      if (value.high < bound_) value = {bound_, 0};
      if (places[a] == stop.place) value = {stop.kink, 0};
      std::tie(high_[j], low_[j]) = std::tie(value.high, value.low);
    }
  }

  const ExactLoss& loss_;
  const Vector& mean_;
  const Vector half_l1_, norms_;
  const double bound_;
  // The coefficients are high + low. Rounding them would change the slopes of nearly collinear
  // columns by more than those slopes are.
  Vector& high_;
  Vector low_;

  Indices working_;
  std::optional<FaceFactor> factor_;
  Vector minus_gradient_, sides_;  // at each place
  std::vector<bool> is_barred_;
  double threshold_ = 0, slope_rounding_ = 0;
  double travel_ = 0;  // how far this round has moved the fitted values
};

}  // namespace

void finish_by_active_set(const ExactLoss& loss, const Kinks& kinks, Index max_sweeps, Vector& coef,
                          Progress& progress) {
  try {
    ActiveSet(loss, kinks, coef).run(max_sweeps, progress);
  } catch (const OutOfMemory&) {
    // The best point so far is returned, with a warning.
  }
}

}  // namespace ridgekit

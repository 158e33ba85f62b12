#include "evidence/summaries.hpp"

#include "evidence/coordinate_factor.hpp"
#include "factor/cholesky_factor.hpp"
#include "factor/eliminated_factor.hpp"
#include "inference/wide.hpp"
#include "linalg/product.hpp"
#include "runtime/errors.hpp"
#include "runtime/simd.hpp"
#include "system/eliminated.hpp"
#include "system/solve.hpp"

namespace ridgekit {
namespace {

// Beside all the features.
Moments moments_of_targets(const Moments& all, TargetRange targets) {
  const auto [first, k] = targets;
  const Index p = all.n_features, n_gram = all.has_gram() ? p : 0,
              n_own = all.products.rows() > p ? k : 0;
  Moments some{p, k, all.n_samples, all.total_weight, all.is_centred, {}, {}, {}, {}, {}};
  for (const auto field :
       {&Moments::origin, &Moments::offset, &Moments::summed_squares, &Moments::raw_squares}) {
    (some.*field).setZero(simd::padded(p + k));
    (some.*field).head(p) = (all.*field).head(p);
    (some.*field).segment(p, k) = (all.*field).segment(p + first, k);
  }
  some.products.setZero(p + n_own, n_gram + k);
  some.products.topLeftCorner(p, n_gram) = all.products.topLeftCorner(p, n_gram);
  some.products.topRightCorner(p, k) = all.cross().middleCols(first, k);
  if (n_own)
    some.products.bottomRightCorner(k, k) = all.products.block(p + first, n_gram + first, k, k);
  return some;
}

void turn_to_coordinates(const PenaltySum& penalties, Moments& moments) {
  const Indices all = index_range(moments.n_features);
  penalties.to_coordinates(moments.origin, all);
  penalties.to_coordinates(moments.offset, all);
  penalties.to_coordinate_squares(moments.summed_squares, all);
  penalties.to_coordinate_squares(moments.raw_squares, all);
  Matrix by_target = transpose_of(moments.products);
  penalties.to_coordinates(by_target, all);
  moments.products = transpose_of(by_target);
}

}  // namespace

const EliminatedGram& Summaries::eliminated() {
  if (eliminated_) return *eliminated_;
  if (model.prior_mean.size()) {
    Data data = rows.data();
    data.check_all();
    both_targets_ = data.y.to_matrix().replicate(1, 2);
    add_product(-1, data.x, model.prior_mean, both_targets_.rightCols(rows.n_targets));
    weights_ = rows.all_weights();
    data.y = both_targets_;
    data.weights = weights_.transpose();
    with_deviations_.emplace(data);
  }
  split_.emplace(with_deviations_ ? *with_deviations_ : rows, model.fit_intercept, extent_);
  return *(eliminated_ = std::make_shared<EliminatedGram>(*split_));
}

Summary& Summaries::primal() {
  if (!primal_)
    primal_.emplace(rows, split_ ? moments_of_targets(split_->with_gram(), {0, rows.n_targets})
                                 : summarise(rows, model.fit_intercept, extent_));
  if (primal_->moments().n_samples == 0) throw NoData();
  return *primal_;
}

Summary Summaries::primal_of_target(const DataRows& own, Index target) {
  const auto own_triangle = [this, target] {
    const std::lock_guard lock(mutex_);
    const Triangle& all = primal_->triangle();
    const Index p = rows.n_features;
    Triangle one{Matrix(p, p + 1), all.residual_squares.segment(target, 1)};
    one.r << all.r.leftCols(p), all.r.col(p + target);
    return one;
  };
  std::unique_lock lock(mutex_);
  const Moments& all = primal().moments();
  lock.unlock();
  return {own, moments_of_targets(all, {target, 1}), own_triangle};
}

std::shared_ptr<const Factor> Summaries::with_levels(const Peak& peak,
                                                     const PenaltySum& penalties) const {
  const Matrix& r = static_cast<const CholeskyFactor&>(*peak.factor).r;
  const Indices& rest = eliminated_->rest;
  Indices places(rows.n_features);
  for (Index i = 0; i < std::ssize(rest); ++i) places[rest[i]] = i;
  const Semidefinite prior =
      Semidefinite(rows.n_features).scaled(product(peak.alphas, penalties.weights));
  return std::make_shared<EliminatedFactor>(
      kCholesky, eliminated_, Pivots(*eliminated_, Penalty(prior), 1),
      EliminatedFactor::Complement{
          r, index_range(r.rows()), kConditionOfLevels * peak.factor->condition(1),
          take(places, penalties.mixed_features()), penalties.mixed_basis()});
}

Posterior Summaries::fit(const DataRows& own, Index first_target, const Model& best,
                         const PenaltySum& penalties, std::span<const Peak> peaks) {
  const Plan route = plan_for(own, best, Need::variances);
  // Returns whether the ladder took the last factor of every search.
  const auto offer = [&](Ladder& ladder, Form form) {
    // A large full penalty times a prior mean would round into its null space, which only the
    // condition in the features accounts for.
    if (!penalties.is_diagonal() && best.prior_mean.size()) return false;
    for (Index s = 0; s < std::ssize(peaks); ++s) {
      if (!peaks[s].factor || peaks[s].form != form) return false;
      auto factor = form == Form::eliminated ? with_levels(peaks[s], penalties) : peaks[s].factor;
      if (!penalties.is_diagonal()) factor = std::make_shared<CoordinateFactor>(factor, penalties);
      if (ladder.offer(best.rotation.shifts[s], std::move(factor))) continue;
      // Otherwise the ladder's own Cholesky factor would be of another matrix, and may do better.
      if (form != Form::eliminated && penalties.is_diagonal())
        ladder.skip_cholesky(best.rotation.shifts[s]);
      return false;
    }
    return true;
  };
  if (bands && !prior_mean_swamps(own.data(), best.prior_mean)) {
    DualSystem system(own, best.feature_prior, best.fit_intercept, route.rules);
    auto& reduction =
        system.reduction(true, bands->moments_at(bands->variances_at(peaks[0].alphas)));
    offer(reduction.system->ladder(), Form::dual);
    return wide_posterior(solve(system, best), system, own, best, NoiseCorrelation::unwanted);
  }
  // The fits of single targets must agree in their form, which the dual's would not if any needs
  // it.
  if (split_ && (route.form != Form::dual || &own == &rows)) {
    Summary targets(own, moments_of_targets(split_->moments, {first_target, own.n_targets}));
    EliminatedSystem system(std::move(targets), eliminated_, best.feature_prior, route.rules);
    if (offer(system.ladder(), Form::eliminated) || route.form == Form::eliminated)
      return posterior(system, best, own.log_weights());
  }
  // A search in the dual or by elimination has made nothing that the other of the two could use.
  if (bands || (split_ && route.form == Form::dual)) return posterior(own.data(), best);
  PrimalSystem system(&own == &rows ? std::move(primal()) : primal_of_target(own, first_target),
                      Penalty(best.feature_prior), best.rotation.shifts, Need::variances);
  offer(system.ladder(), Form::primal);
  return posterior(system, best, own.log_weights());
}

Posterior Summaries::fit_in_coordinates(const DataRows& own, Index first_target, const Model& best,
                                        const PenaltySum& penalties, const Peak& peak) const {
  if (peak.factor && peak.form == Form::eliminated) {
    Moments moments = moments_of_targets(split_->moments, {first_target, own.n_targets});
    turn_to_coordinates(penalties, moments);
    EliminatedSystem system(Summary(own, std::move(moments)), eliminated_, best.feature_prior,
                            plan_for(own, best, Need::variances).rules);
    if (system.ladder().offer(best.rotation.shifts[0], with_levels(peak, penalties)))
      return posterior(system, best, own.log_weights());
  }
  // Sums of these rows lose less than the turned sums did.
  return posterior(own.data(), best);
}

}  // namespace ridgekit

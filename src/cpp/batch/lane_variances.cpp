#include "batch/lane_variances.hpp"

namespace ridgekit {
namespace {

using simd::Vec;

// Above this many residual degrees of freedom, doubles get them and the residuals by subtraction.
constexpr double kAmpleDof = 1e-2;
// In doubles, a variance keeps nine digits if its terms are at most this many times as large.
constexpr double kMostSandwichTerms = 1e7;

}  // namespace

template <class Number>
LaneVariances<Number>::LaneVariances(const MemberSolver& members, const LaneModel& model,
                                     const LaneGram<Number>& gram, const LaneFactor<Number>& factor,
                                     const std::vector<Number>& coef, LaneResults& results)
    : model_(model),
      gram_(gram),
      factor_(factor),
      coef_(coef),
      results_(results),
      spare_(2 * model.p),
      variances_(model.p + 1) {
  if (members.errors.is_robust()) sandwich_.emplace(members.errors, model.p, model.k);
}

// The trace of Lambda times the inverse.
template <class Number>
Vec LaneVariances<Number>::penalty_share() const {
  Vec share{};
  for (Index i = 0; i < model_.p; ++i) {
    share += model_.diagonal[i] * factor_.spreads[i];
    if (model_.has_diagonal_prior) continue;
    const Number* const own = factor_.inverse_row(i);
    Vec across{};
    for (Index j = 1; j <= i; ++j)
      for (Index s = 0; s < j; ++s)
        across += model_.prior(s, j) * rounded(own[s]) * rounded(own[j]);
    share += 2 * across * rounded(factor_.pivots[i]);
  }
  return share;
}

// This and the next set `variances_` for unit noise, and return the residual degrees of freedom.
template <class Number>
Vec LaneVariances<Number>::classical_variances(Vec shift) {
  const Index p = model_.p;
  const bool has_intercept = model_.shared.fit_intercept;
  Vec of_intercept = has_intercept ? 1 / rounded(gram_.row(0)[0]) : Vec{},
      dof = gram_.count() - double(has_intercept);
  for (Index i = 0; i < p; ++i) {
    variances_[i] = factor_.spreads[i];
    dof = factor_.is_dropped[i] ? dof : dof - 1;
    if (!has_intercept) continue;
    spare_[i] = gram_.offset[1 + i] + gram_.origin(1 + i);
    Number along{};
    for (Index j = 0; j <= i; ++j) along = fused(factor_.inverse_row(i)[j], spare_[j], along);
    of_intercept += squared(rounded(along)) * rounded(factor_.pivots[i]);
  }
  variances_[p] = of_intercept;
  const Vec share = shift * penalty_share();
  is_safe_ &= (dof + share > kAmpleDof) | ((share == 0) & (dof == 0));
  return dof + share;
}

// The diagonal of C (A2 + shift Lambda) C, where A2 has the decay squared. Each estimate is a
// combination of the mean and of the slopes, and A2 has a mean of its own at a distance `gap`.
template <class Number>
Vec LaneVariances<Number>::decayed_variances(Vec shift) {
  const Index p = model_.p, stride = gram_.layout.stride;
  const Number* const second = gram_.moments.twice_decayed;
  const bool has_intercept = model_.shared.fit_intercept;
  const Vec weight = rounded(second[0]),
            inverse_weight = has_intercept ? 1 / rounded(gram_.row(0)[0]) : Vec{};
  // Minus the rows of C, then its product with the mean, and then A2 about its own mean.
  square_.assign((2 * p + 1) * p, Number{});
  Number *const slopes = square_.data(), *const meat = slopes + (p + 1) * p,
                *const gap = spare_.data(), *const image = gap + p;
  for (Index i = 0; i < p; ++i) {
    for (Index s = i; s < p; ++s) image[s] = factor_.inverse_row(s)[i] * factor_.pivots[s];
    subtract_rows(image + i, factor_.inverse_row(i), p, p - i, i + 1, slopes + i * p);
    for (Index j = 0; j <= i; ++j) {
      slopes[j * p + i] = slopes[i * p + j];
      meat[i * p + j] = meat[j * p + i] = second[(1 + j) * stride + 1 + i];
    }
    gap[i] = has_intercept
                 ? (second[gram_.layout.origin_row() * stride + 1 + i] - gram_.origin(1 + i)) +
                       (second[1 + i] - gram_.offset[1 + i])
                 : Number{};
  }
  for (Index i = 0; i < p; ++i) image[i] = gram_.offset[1 + i] + gram_.origin(1 + i);
  subtract_rows(image, slopes, p, p, p, slopes + p * p);
  Number used = Number(weight * inverse_weight);
  for (Index i = 0; i <= p; ++i) {
    const Number* const own = slopes + i * p;
    std::fill_n(image, p, Number{});
    subtract_rows(own, meat, p, p, p, image);
    Vec terms{};
    Number of_data{}, of_prior{}, along = i == p ? Number(-inverse_weight) : Number{};
    for (Index j = 0; j < p; ++j) {
      of_data = fused(-own[j], image[j], of_data);
      along = fused(own[j], gap[j], along);
      terms += squared(rounded(own[j])) * (rounded(meat[j * p + j]) + shift * model_.diagonal[j]);
      Number under_prior = own[j] * model_.diagonal[j];
      for (Index s = 0; s < p && !model_.has_diagonal_prior; ++s)
        if (s != j) under_prior = fused(own[s], model_.prior(s, j), under_prior);
      of_prior = fused(own[j], under_prior, of_prior);
      if (i < p) used = fused(-own[j], meat[i * p + j], used);
    }
    if (i < p) used = fused(-along * gap[i], second[0], used);
    variances_[i] = rounded(of_data) + weight * squared(rounded(along)) + shift * rounded(of_prior);
    is_safe_ &= terms <= kMostSandwichTerms * kExtraRoom<Number> * variances_[i];
  }
  const Vec dof = rounded(gram_.count() - used);
  // The sum of the decays is a double, and leaves no more digits than this.
  constexpr double kLeastShare = 1e-10;
  if constexpr (!kIsWide<Number>) is_safe_ &= dof > kAmpleDof * gram_.count();
  return dof > kLeastShare * gram_.count() ? dof : Vec{};
}

template <class Number>
void LaneVariances<Number>::robust_variances(const Indices& columns, LaneRows* rows) {
  const Index p = model_.p, k = model_.k;
  LaneSandwich& sandwich = *sandwich_;
  for (Index i = 0; i < p; ++i) {
    sandwich.pivots[i] = rounded(factor_.pivots[i]);
    for (Index s = 0; s < i; ++s)
      sandwich.triangle[i * p + s] = sandwich.triangle[s * p + i] = rounded(factor_.row(i)[s]);
    for (const Index c : columns) results_.coef[i * k + c] = rounded(coef_[i * k + c]);
  }
  for (Index j = 0; j < p + k; ++j) {
    sandwich.origin[j] = gram_.origin(1 + j);
    sandwich.offset[j] = rounded(gram_.offset[1 + j]);
  }
  if (model_.shared.fit_intercept) sandwich.inverse_weight = 1 / rounded(gram_.row(0)[0]);
  sandwich.find(*rows, columns, gram_.count(), results_);
}

// What a null vector moves has an infinite variance.
template <class Number>
void LaneVariances<Number>::mark_undetermined(const Indices& columns) {
  // The intercept moves if the null vector's value at the mean is this share of its terms.
  constexpr double kNoticeableShare = 1e-8;
  const Index p = model_.p, k = model_.k;
  const auto mark = [&](Index j, LaneMask is_open) {
    for (const Index c : columns)
      if (Vec& variance = results_.variances[j * k + c]; any_lane(is_open))
        variance = is_open ? simd::splat(kInfinity) : variance;
  };
  for (Index i = 0; i < p; ++i) {
    if (!any_lane(factor_.is_dropped[i])) continue;
    Vec at_mean{}, terms{};
    for (Index j = 0; j <= i; ++j) {
      const Vec entry = rounded(factor_.inverse_row(i)[j]);
      mark(j, factor_.is_dropped[i] & (entry != 0));
      at_mean += entry * gram_.mean(1 + j);
      terms += simd::abs(entry) * simd::sqrt(gram_.raw[1 + j] / rounded(gram_.row(0)[0]));
    }
    mark(p, factor_.is_dropped[i] & (simd::abs(at_mean) > kNoticeableShare * terms));
  }
}

template <class Number>
LaneMask LaneVariances<Number>::find(const Indices& columns, Vec shift, LaneRows* rows,
                                     LaneMask is_safe) {
  is_safe_ = is_safe;
  const Vec dof =
      gram_.moments.twice_decayed ? decayed_variances(shift) : classical_variances(shift);
  for (const Index c : columns) {
    results_.dof[c] = dof;
    for (Index i = 0; i <= model_.p; ++i) results_.variances[i * model_.k + c] = variances_[i];
  }
  if (sandwich_ && any_lane(is_safe_)) robust_variances(columns, rows);
  if (any_lane(factor_.is_deficient)) mark_undetermined(columns);
  return is_safe_;
}

template <class Number>
LaneMask LaneVariances<Number>::find_squares() {
  is_safe_ = kAllLanes;
  const Index p = model_.p, k = model_.k;
  for (Index t = 0; t < k; ++t) {
    Number rss = gram_.row(gram_.layout.squares_row())[1 + p + t];
    Vec scale = gram_.summed[1 + p + t];
    results_.total_squares[t] = rounded(rss);
    for (Index i = 0; i < p; ++i) {
      const Number *const gram = gram_.row(i + 1) + 1, coef = coef_[i * k + t];
      Number half = fused(simd::splat(0.5) * gram[i], coef, -gram[p + t]);
      for (Index j = i + 1; j < p; ++j) half = fused(gram[j], coef_[j * k + t], half);
      rss = fused(coef + coef, half, rss);
      scale += squared(rounded(coef)) * gram_.summed[1 + i];
    }
    // In double-doubles, what is lost lies below the rounding of the residuals themselves.
    if constexpr (!kIsWide<Number>) is_safe_ &= rounded(rss) >= kLeastResidualShare * scale;
    results_.rss[t] = rounded(rss) < 0 ? Vec{} : rounded(rss);
  }
  return is_safe_;
}

template class LaneVariances<Vec>;
template class LaneVariances<WideVec>;

}  // namespace ridgekit

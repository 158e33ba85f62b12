#include "batch/lane_solver.hpp"

namespace ridgekit {
namespace {

using simd::Vec;

// A dependent column is left out in its turn, without pivoting. The fit then loses the root of the
// ratio between the squares of the dependence's terms and its own, which must not exceed this.
constexpr double kMostGrowth = 1e8;
// The square of a term that only fits rounding is rarely this many times that of the remainder.
constexpr double kMostIdleTerm = 16;
// A term with this share of the dependent column's squares leaves the fit eleven digits.
constexpr double kUnseenTerm = 1e-22;

}  // namespace

template <class Number>
LaneSolver<Number>::LaneSolver(const MemberSolver& members, Index n_targets)
    : layout(members.outputs.n_features, n_targets),
      members_(members),
      model_(members, n_targets),
      results_(members, model_),
      gram_(layout),
      coef_(layout.p * layout.k),
      weighted_mean_(model_.mean.size()),
      spare_(layout.width) {
  if (members.outputs.coef_std)
    variances_.emplace(members, model_, gram_, factor_, coef_, results_);
}

template <class Number>
void LaneSolver<Number>::weigh_prior_mean() {
  const Index p = layout.p, k = layout.k;
  for (Index i = 0; i < p; ++i) {
    for (Index t = 0; t < k; ++t) {
      Number sum = Number(model_.diagonal[i]) * model_.mean[i * k + t];
      for (Index j = 0; j < p && !model_.has_diagonal_prior; ++j)
        if (j != i) sum = fused(Number(model_.prior(i, j)), model_.mean[j * k + t], sum);
      weighted_mean_[i * k + t] = sum;
    }
  }
  multiply_rows(weighted_mean_.data(), p, model_.shared.rotation.into, spare_.data());
}

// Whether column i depends on the earlier ones, by the rank rule. Row i of the inverse of L is the
// combination that leaves `pivot`, and becomes the null vector.
template <class Number>
LaneMask LaneSolver<Number>::is_dependent(Index i, Vec pivot, Vec shift) {
  Number* const null = factor_.invert_row(i);
  const auto centred = [&](Index j) {
    return rounded(gram_.row(1 + j)[1 + j]) + shift * model_.diagonal[j];
  };
  const auto about_zero = [&](Index j) { return gram_.raw[1 + j] + shift * model_.diagonal[j]; };
  Vec raw_terms{}, summed_terms{};
  for (Index j = 0; j <= i; ++j) {
    raw_terms += squared(rounded(null[j])) * about_zero(j);
    summed_terms += squared(rounded(null[j])) * factor_.scales[j];
  }
  const Vec of_rows = kEpsilon * kEpsilon * gram_.count(),
            of_features = squared(simd::splat(rank_threshold(0, layout.p))),
            share = of_rows > of_features ? of_rows : of_features, noise = share * raw_terms;
  const LaneMask is_faint = factor_.scales[i] <= gram_.least_square,
                 is_found = (pivot <= noise) | is_faint;
  if (!any_lane(is_found)) return is_found;
  LaneMask is_clear = (pivot >= -noise) & (summed_terms <= kMostCancellation * raw_terms) &
                      (raw_terms <= kMostGrowth * about_zero(i)) & (raw_terms < kGreatestSquare);
  // With so few rows, later columns explain a remainder that is small only beside the means.
  is_clear &= (pivot <= share * summed_terms) | (gram_.moments.n_samples > double(layout.p));
  // Beside large means, rounding could hide a term that the dependence visibly has.
  const Vec harmless =
      share * summed_terms + kMostIdleTerm * simd::abs(pivot) + kUnseenTerm * centred(i);
  Vec terms{};
  for (Index j = 0; j < i; ++j) {
    // A column takes no part if its term is rounding, and surely does if no refit replaces it.
    const Vec square = squared(rounded(null[j]));
    const LaneMask is_idle = (square * centred(j) <= noise) | is_faint;
    const LaneMask is_needed = square > noise * factor_.spreads[j];
    is_clear &= (is_idle & (square * centred(j) <= harmless)) | (~is_idle & is_needed);
    terms += is_idle ? Vec{} : square * centred(j);
    null[j] = choose(is_found & (is_idle | ~is_needed), Number{}, null[j]);
  }
  is_clear &= terms <= kMostGrowth * simd::abs(centred(i));
  is_safe_ &= ~is_found | (is_faint ? gram_.is_constant(1 + i) | gram_.may_fade(1 + i) : is_clear);
  return is_found;
}

// Factorises A + shift Lambda and solves for these columns.
template <class Number>
void LaneSolver<Number>::eliminate(const Indices& columns, Vec shift) {
  const Index p = layout.p, k = layout.k, m = std::ssize(columns);
  const bool is_diagonal = model_.has_diagonal_prior, is_rotated = model_.is_rotated();
  // A column that varies only at the level of its rounding must fail the check of the condition.
  const double margin = 8 * rank_threshold(0, p);
  const Vec rounding =
      kIsWide<Number> ? Vec{} : kLaneLimit * margin * margin * (1 + gram_.count() / 256);
  factor_.start(p, m);
  for (Index i = 0; i < p; ++i) {
    const Number* const gram = gram_.row(i + 1) + 1;
    const Number* const cross = is_rotated ? &coef_[i * k] : gram + p;
    Number* const own = factor_.row(i);
    own[i] = fused(Number(shift), model_.diagonal[i], gram[i]);
    if (is_diagonal)
      for (Index j = i + 1; j < p; ++j) own[j] = gram[j];
    else
      for (Index j = i + 1; j < p; ++j) own[j] = fused(Number(shift), model_.prior(i, j), gram[j]);
    for (Index c = 0; c < m; ++c)
      own[p + c] = model_.has_mean
                       ? fused(Number(shift), weighted_mean_[i * k + columns[c]], cross[columns[c]])
                       : cross[columns[c]];
  }
  for (Index i = 0; i < p; ++i) {
    fetch_ahead();
    const Number pivot = factor_.reduce(i);
    const Vec scale = gram_.summed[1 + i] + shift * model_.diagonal[i];
    factor_.scales[i] = scale + rounding * gram_.raw[1 + i];
    factor_.pivots[i] = reciprocal(pivot);
    LaneMask is_dropped{},
        is_in_range = rounded(pivot) > (kIsWide<Number> ? kLeastSquare : gram_.least_square);
    if constexpr (kIsWide<Number>)
      is_dropped = is_dependent(i, rounded(pivot), shift);
    else if (any_lane(scale == 0))
      is_dropped = (scale == 0) & gram_.is_constant(1 + i);
    if (any_lane(factor_.is_dropped[i] = is_dropped)) {
      factor_.pivots[i] = choose(is_dropped, Number{}, factor_.pivots[i]);
      factor_.is_deficient |= is_dropped;
    }
    if constexpr (kIsWide<Number>) factor_.add_spreads(i);
    is_safe_ &= (is_in_range | is_dropped) & (scale + gram_.raw[1 + i] < kGreatestSquare);
  }
  factor_.substitute();
  for (Index i = 0; i < p; ++i)
    for (Index c = 0; c < m; ++c) coef_[i * k + columns[c]] = factor_.solution(i, c);
}

template <class Number>
void LaneSolver<Number>::check_accuracy(Vec shift) {
  if constexpr (kIsWide<Number>) {
    // Sums that have not cancelled resolve everything that the rank rule keeps.
    LaneMask is_centred = kAllLanes;
    Vec of_prior{};
    for (Index j = 0; j < layout.p; ++j) {
      const Vec penalty = shift * model_.diagonal[j];
      is_centred &=
          gram_.summed[1 + j] <= kMostCancellation * (rounded(gram_.row(1 + j)[1 + j]) + penalty);
      of_prior += penalty * factor_.spreads[j];
    }
    is_safe_ &= is_centred | (factor_.trace() < kLaneLimit * kExtraRoom<Number>);
    // The entries of a full prior are rounded, and do not hold its null space.
    is_safe_ &= model_.is_diagonal | (of_prior < kLaneLimit);
  } else {
    const bool has_errors = variances_.has_value();
    if (has_errors) factor_.invert();
    is_safe_ &= factor_.is_conditioned(kLaneLimit, is_safe_, has_errors);
  }
}

// From the minimiser with zeros in the dropped columns to the one nearest the prior mean.
template <class Number>
void LaneSolver<Number>::shorten(const Indices& columns, Vec shift) {
  const Index p = layout.p, k = layout.k;
  const auto prior_mean = [&](Index i, Index c) {
    return Number(model_.has_mean ? model_.mean[i * k + c] : Vec{});
  };
  if (model_.is_rotated()) is_safe_ &= ~factor_.is_deficient;
  if constexpr (!kIsWide<Number>) {
    for (Index i = 0; i < p && model_.has_mean; ++i)
      for (const Index c : columns)
        coef_[i * k + c] = choose(factor_.is_dropped[i], prior_mean(i, c), coef_[i * k + c]);
  } else {
    // Gram-Schmidt. A lane that keeps a column has a row of zeros for it.
    square_.resize(p * p);
    const bool is_even = model_.has_diagonal_prior && model_.shared.feature_prior.is_identity();
    Number* const inverse_lengths = spare_.data();
    for (Index i = 0; i < p; ++i) {
      if (!any_lane(factor_.is_dropped[i])) continue;
      Number* const null = &square_[i * p];
      Vec before{};
      for (Index j = 0; j <= i; ++j) {
        null[j] = choose(factor_.is_dropped[i], factor_.inverse_row(i)[j], Number{});
        before += squared(rounded(null[j]));
        // However faint, an uneven prior may choose among the minimisers in its own metric.
        if (!is_even) is_safe_ &= (rounded(null[j]) == 0) | (shift * model_.diagonal[j] == 0);
      }
      const auto remove = [&](Index s, Number* values, Index step, const auto& deviation) {
        Number along{};
        for (Index j = 0; j <= s; ++j) along = fused(square_[s * p + j], deviation(j), along);
        along = along * inverse_lengths[s];
        for (Index j = 0; j <= s; ++j)
          values[j * step] = fused(-along, square_[s * p + j], values[j * step]);
      };
      for (Index s = 0; s < i; ++s)
        if (any_lane(factor_.is_dropped[s])) remove(s, null, 1, [&](Index j) { return null[j]; });
      Number length{};
      for (Index j = 0; j <= i; ++j) length = fused(null[j], null[j], length);
      is_safe_ &= before <= kExtraRoom<Number> * rounded(length);
      inverse_lengths[i] = choose(factor_.is_dropped[i], reciprocal(length), Number{});
      for (const Index c : columns)
        remove(i, &coef_[c], k, [&](Index j) { return coef_[j * k + c] - prior_mean(j, c); });
    }
  }
}

template <class Number>
unsigned LaneSolver<Number>::solve(const LaneMoments<Number>& moments, const LaneJob& job,
                                   LaneRows* rows) {
  const Index p = layout.p, k = layout.k;
  const Rotation& rotation = model_.shared.rotation;
  gram_.moments = moments;
  LaneMask is_valid = model_.load(job), is_deficient{};
  if (std::exchange(model_.has_new_mean, false)) weigh_prior_mean();
  const LaneMask is_short = moments.n_samples < double(members_.min_rows);
  is_safe_ = ~is_short;
  upcoming_ = job.upcoming;
  fetch_ahead();
  is_valid &= gram_.centre(model_.shared.fit_intercept, is_safe_);
  fetch_ahead();
  if (model_.is_rotated()) {
    for (Index i = 0; i < p; ++i) std::copy_n(gram_.row(i + 1) + 1 + p, k, &coef_[i * k]);
    multiply_rows(coef_.data(), p, rotation.into, spare_.data());
  }
  for (const Indices& columns : model_.groups) {
    const Vec shift = model_.shifts[columns[0]];
    eliminate(columns, shift);
    fetch_ahead();
    check_accuracy(shift);
    fetch_ahead();
    if (any_lane(factor_.is_deficient)) shorten(columns, shift);
    if (variances_) is_safe_ = variances_->find(columns, shift, rows, is_safe_);
    if (job.wants_any(columns)) is_deficient |= factor_.is_deficient;
  }
  if (model_.is_rotated()) multiply_rows(coef_.data(), p, rotation.back, spare_.data());
  for (Index t = 0; t < k; ++t) {
    Number near = gram_.offset[1 + p + t], far = gram_.origin(1 + p + t);
    for (Index j = 0; j < p; ++j) {
      const Number coef = coef_[j * k + t];
      near = fused(-gram_.offset[1 + j], coef, near);
      far = fused(Number(-gram_.origin(1 + j)), coef, far);
      results_.coef[j * k + t] = rounded(coef);
    }
    is_safe_ &= simd::abs(results_.coef[p * k + t] = rounded(far + near)) < kInfinity;
  }
  if (variances_) {
    is_safe_ &= variances_->find_squares();
    results_.find_errors();
  }
  fetch_ahead();
  return results_.write(job, moments.n_samples, is_valid & (is_safe_ | is_short), is_deficient);
}

template class LaneSolver<Vec>;
template class LaneSolver<WideVec>;

}  // namespace ridgekit

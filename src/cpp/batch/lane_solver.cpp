#include "batch/lane_solver.hpp"

namespace ridgekit {
namespace {

using simd::Vec;

// How much more cancellation the numbers bear than doubles do, with a digit to spare.
template <class Number>
constexpr double kExtraRoom = kIsWide<Number> ? 1e15 : 1;

// A dependent column is left out in its turn, without pivoting. The fit then loses the root of the
// ratio between the squares of the dependence's terms and its own, which must not exceed this.
constexpr double kMostGrowth = 1e8;

// Above this many residual degrees of freedom, doubles get them and the residuals by subtraction.
constexpr double kAmpleDof = 1e-2;

Vec squared(Vec value) { return value * value; }

}  // namespace

template <class Number>
LaneSolver<Number>::LaneSolver(const MemberSolver& members, Index n_targets)
    : layout(members.outputs.n_features, n_targets),
      members_(members),
      model_(members, n_targets),
      results_(members, model_),
      is_dropped_(layout.p),
      coef_(layout.p * layout.k),
      pull_(model_.mean.size()),
      offset_(layout.width),
      spare_(layout.width + layout.p),
      summed_(layout.width),
      raw_(layout.width),
      variances_(layout.p + 1) {
  if (members.errors.is_robust()) sandwich_.emplace(members.errors, layout.p, layout.k);
}

template <class Number>
void LaneSolver<Number>::expect_decay(std::vector<char> may_fade) {
  least_square_ = kFadedSquare;
  may_fade_ = std::move(may_fade);
}

template <class Number>
void LaneSolver<Number>::find_pull() {
  const Index p = layout.p, k = layout.k;
  for (Index i = 0; i < p; ++i) {
    for (Index t = 0; t < k; ++t) {
      Number sum = Number(model_.diagonal[i]) * model_.mean[i * k + t];
      for (Index j = 0; j < p && !model_.has_diagonal_prior; ++j)
        if (j != i) sum = fused(Number(model_.prior(i, j)), model_.mean[j * k + t], sum);
      pull_[i * k + t] = sum;
    }
  }
  multiply_rows(pull_.data(), p, model_.shared.rotation.into, spare_.data());
}

// Squares of zero may have underflowed, which the column's other sums then show.
template <class Number>
LaneMask LaneSolver<Number>::is_constant(Index j) const {
  LaneMask is_zero = (summed_[j] == 0) & (rounded(offset_[j]) == 0);
  for (Index i = 1; i < j && i <= layout.p; ++i) is_zero &= rounded(row(i)[j]) == 0;
  for (Index i = j + 1; i < layout.width && j <= layout.p; ++i) is_zero &= rounded(row(j)[i]) == 0;
  return is_zero;
}

// Moves the sums to the mean, and keeps the scales of their rounding. Returns the lanes that have
// met no bad value.
template <class Number>
LaneMask LaneSolver<Number>::centre() {
  const Index p = layout.p, width = layout.width;
  Number *const first = row(0), *const squares = row(layout.squares_row());
  const Vec total = rounded(first[0]);
  Vec everything = total;
  for (Index j = 1; j < width; ++j)
    everything += summed_[j] = rounded(j <= p ? row(j)[j] : squares[j]);
  is_safe_ &= total > kLeastSquare;
  if (model_.shared.fit_intercept && moments_.is_about_mean) {
    std::copy_n(first, width, offset_.begin());
  } else if (model_.shared.fit_intercept) {
    const Number inverse = reciprocal(first[0]);
    for (Index j = 1; j < width; ++j) offset_[j] = first[j] * inverse;
    for (Index i = 1; i <= p; ++i) {
      Number* const own = row(i);
      for (Index j = i; j < width; ++j) own[j] = fused(-first[i], offset_[j], own[j]);
    }
    for (Index j = p + 1; j < width; ++j) {
      squares[j] = fused(-first[j], offset_[j], squares[j]);
      // An origin far from the mean, as in a light outlier, has cost the target its digits.
      is_safe_ &= rounded(squares[j]) * (kLaneLimit * kExtraRoom<Number>) >= summed_[j];
    }
  }
  for (Index j = 1; j <= p; ++j) raw_[j] = rounded(row(j)[j]) + total * squared(mean(j));
  for (Index j = p + 1; j < width; ++j)
    if (const LaneMask is_faint = summed_[j] <= least_square_; any_lane(is_faint))
      is_safe_ &= ~is_faint | is_constant(j) | may_fade(j);
  return everything < kGreatestSquare;
}

// Whether column i depends on the earlier ones, by the rank rule. Row i of the inverse of L is the
// combination that leaves `pivot`, and becomes the null vector.
template <class Number>
LaneMask LaneSolver<Number>::is_dependent(Index i, Vec pivot, Vec shift) {
  Number* const null = factor_.invert_row(i);
  const auto centred = [&](Index j) {
    return rounded(row(1 + j)[1 + j]) + shift * model_.diagonal[j];
  };
  const auto raw = [&](Index j) { return raw_[1 + j] + shift * model_.diagonal[j]; };
  Vec raw_terms{}, summed_terms{};
  for (Index j = 0; j <= i; ++j) {
    raw_terms += squared(rounded(null[j])) * raw(j);
    summed_terms += squared(rounded(null[j])) * factor_.scales[j];
  }
  const Vec of_rows = kEpsilon * kEpsilon * count(),
            of_features = squared(simd::splat(rank_threshold(0, layout.p))),
            noise = (of_rows > of_features ? of_rows : of_features) * raw_terms;
  const LaneMask is_faint = factor_.scales[i] <= least_square_,
                 is_found = (pivot <= noise) | is_faint;
  if (!any_lane(is_found)) return is_found;
  LaneMask is_clear = (pivot >= -noise) & (summed_terms <= kMostCancellation * raw_terms) &
                      (raw_terms <= kMostGrowth * raw(i)) & (raw_terms < kGreatestSquare);
  Vec terms{};
  for (Index j = 0; j < i; ++j) {
    // A column takes no part if its term is rounding, and surely does if no refit replaces it.
    const Vec square = squared(rounded(null[j]));
    const LaneMask is_idle = (square * centred(j) <= noise) | is_faint;
    is_clear &= is_idle | (square > noise * factor_.spreads[j]);
    terms += is_idle ? Vec{} : square * centred(j);
    null[j] = choose(is_found & is_idle, Number{}, null[j]);
  }
  is_clear &= terms <= kMostGrowth * simd::abs(centred(i));
  is_safe_ &= ~is_found | (is_faint ? is_constant(1 + i) | may_fade(1 + i) : is_clear);
  return is_found;
}

// Factorises A + shift Lambda and solves for these columns.
template <class Number>
void LaneSolver<Number>::eliminate(const Indices& columns, Vec shift) {
  const Index p = layout.p, k = layout.k, m = std::ssize(columns);
  const bool is_diagonal = model_.has_diagonal_prior, is_rotated = model_.is_rotated();
  // A column that varies only at the level of its rounding must fail the check of the condition.
  const double margin = 8 * rank_threshold(0, p);
  const Vec rounding = kIsWide<Number> ? Vec{} : kLaneLimit * margin * margin * (1 + count() / 256);
  factor_.start(p, m);
  is_deficient_ = LaneMask{};
  for (Index i = 0; i < p; ++i) {
    const Number *const gram = row(i + 1) + 1, *const cross = is_rotated ? &coef_[i * k] : gram + p;
    Number* const own = factor_.row(i);
    own[i] = fused(Number(shift), model_.diagonal[i], gram[i]);
    if (is_diagonal)
      for (Index j = i + 1; j < p; ++j) own[j] = gram[j];
    else
      for (Index j = i + 1; j < p; ++j) own[j] = fused(Number(shift), model_.prior(i, j), gram[j]);
    for (Index c = 0; c < m; ++c)
      own[p + c] = model_.has_mean
                       ? fused(Number(shift), pull_[i * k + columns[c]], cross[columns[c]])
                       : cross[columns[c]];
  }
  for (Index i = 0; i < p; ++i) {
    fetch_ahead();
    const Number pivot = factor_.reduce(i);
    const Vec scale = summed_[1 + i] + shift * model_.diagonal[i];
    factor_.scales[i] = scale + rounding * raw_[1 + i];
    factor_.pivots[i] = reciprocal(pivot);
    LaneMask is_dropped{},
        is_in_range = rounded(pivot) > (kIsWide<Number> ? kLeastSquare : least_square_);
    if constexpr (kIsWide<Number>)
      is_dropped = is_dependent(i, rounded(pivot), shift);
    else if (any_lane(scale == 0))
      is_dropped = (scale == 0) & is_constant(1 + i);
    if (any_lane(is_dropped_[i] = is_dropped)) {
      factor_.pivots[i] = choose(is_dropped, Number{}, factor_.pivots[i]);
      is_deficient_ |= is_dropped;
    }
    if constexpr (kIsWide<Number>) factor_.add_spreads(i);
    is_safe_ &= (is_in_range | is_dropped) & (scale + raw_[1 + i] < kGreatestSquare);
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
      is_centred &= summed_[1 + j] <= kMostCancellation * (rounded(row(1 + j)[1 + j]) + penalty);
      of_prior += penalty * factor_.spreads[j];
    }
    is_safe_ &= is_centred | (factor_.trace() < kLaneLimit * kExtraRoom<Number>);
    // The entries of a full prior are rounded, and do not hold its null space.
    is_safe_ &= model_.is_diagonal | (of_prior < kLaneLimit);
  } else {
    const bool has_errors = members_.outputs.coef_std;
    if (has_errors) factor_.invert();
    is_safe_ &= factor_.is_conditioned(kLaneLimit, is_safe_, has_errors);
  }
}

// From the minimiser with zeros in the dropped columns to the one nearest the prior mean.
template <class Number>
void LaneSolver<Number>::shorten(const Indices& columns) {
  const Index p = layout.p, k = layout.k;
  const auto prior_mean = [&](Index i, Index c) {
    return Number(model_.has_mean ? model_.mean[i * k + c] : Vec{});
  };
  if (model_.is_rotated()) is_safe_ &= ~is_deficient_;
  if constexpr (!kIsWide<Number>) {
    for (Index i = 0; i < p && model_.has_mean; ++i)
      for (const Index c : columns)
        coef_[i * k + c] = choose(is_dropped_[i], prior_mean(i, c), coef_[i * k + c]);
  } else {
    // Gram-Schmidt. A lane that keeps a column has a row of zeros for it.
    square_.resize(p * p);
    Number* const inverse_lengths = spare_.data();
    for (Index i = 0; i < p; ++i) {
      if (!any_lane(is_dropped_[i])) continue;
      Number* const null = &square_[i * p];
      Vec before{};
      for (Index j = 0; j <= i; ++j) {
        null[j] = choose(is_dropped_[i], factor_.inverse_row(i)[j], Number{});
        before += squared(rounded(null[j]));
      }
      const auto remove = [&](Index s, Number* values, Index step, const auto& deviation) {
        Number along{};
        for (Index j = 0; j <= s; ++j) along = fused(square_[s * p + j], deviation(j), along);
        along = along * inverse_lengths[s];
        for (Index j = 0; j <= s; ++j)
          values[j * step] = fused(-along, square_[s * p + j], values[j * step]);
      };
      for (Index s = 0; s < i; ++s)
        if (any_lane(is_dropped_[s])) remove(s, null, 1, [&](Index j) { return null[j]; });
      Number length{};
      for (Index j = 0; j <= i; ++j) length = fused(null[j], null[j], length);
      is_safe_ &= before <= kExtraRoom<Number> * rounded(length);
      inverse_lengths[i] = choose(is_dropped_[i], reciprocal(length), Number{});
      for (const Index c : columns)
        remove(i, &coef_[c], k, [&](Index j) { return coef_[j * k + c] - prior_mean(j, c); });
    }
  }
}

// The trace of Lambda times the inverse.
template <class Number>
Vec LaneSolver<Number>::penalty_share() const {
  Vec share{};
  for (Index i = 0; i < layout.p; ++i) {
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
Vec LaneSolver<Number>::classical_variances(Vec shift) {
  const Index p = layout.p;
  const bool has_intercept = model_.shared.fit_intercept;
  Vec of_intercept = has_intercept ? 1 / rounded(row(0)[0]) : Vec{},
      dof = count() - double(has_intercept);
  for (Index i = 0; i < p; ++i) {
    variances_[i] = factor_.spreads[i];
    dof = is_dropped_[i] ? dof : dof - 1;
    if (!has_intercept) continue;
    spare_[i] = offset_[1 + i] + origin(1 + i);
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
Vec LaneSolver<Number>::decayed_variances(Vec shift) {
  const Index p = layout.p, stride = layout.stride;
  const Number* const second = moments_.twice_decayed;
  const bool has_intercept = model_.shared.fit_intercept;
  const Vec weight = rounded(second[0]),
            inverse_weight = has_intercept ? 1 / rounded(row(0)[0]) : Vec{};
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
    gap[i] = has_intercept ? (second[layout.origin_row() * stride + 1 + i] - origin(1 + i)) +
                                 (second[1 + i] - offset_[1 + i])
                           : Number{};
  }
  for (Index i = 0; i < p; ++i) image[i] = offset_[1 + i] + origin(1 + i);
  subtract_rows(image, slopes, p, p, p, slopes + p * p);
  Number used = Number(weight * inverse_weight);
  for (Index i = 0; i <= p; ++i) {
    const Number* const own = slopes + i * p;
    std::fill_n(image, p, Number{});
    subtract_rows(own, meat, p, p, p, image);
    Number of_data{}, of_prior{}, along = i == p ? Number(-inverse_weight) : Number{};
    for (Index j = 0; j < p; ++j) {
      of_data = fused(-own[j], image[j], of_data);
      along = fused(own[j], gap[j], along);
      Number pull = own[j] * model_.diagonal[j];
      for (Index s = 0; s < p && !model_.has_diagonal_prior; ++s)
        if (s != j) pull = fused(own[s], model_.prior(s, j), pull);
      of_prior = fused(own[j], pull, of_prior);
      if (i < p) used = fused(-own[j], meat[i * p + j], used);
    }
    if (i < p) used = fused(-along * gap[i], second[0], used);
    variances_[i] = rounded(of_data) + weight * squared(rounded(along)) + shift * rounded(of_prior);
  }
  const Vec dof = rounded(count() - used);
  // The sum of the decays is a double, and leaves no more digits than this.
  constexpr double kLeastShare = 1e-10;
  if constexpr (!kIsWide<Number>) is_safe_ &= dof > kAmpleDof * count();
  return dof > kLeastShare * count() ? dof : Vec{};
}

template <class Number>
void LaneSolver<Number>::robust_variances(const Indices& columns, LaneRows* rows) {
  const Index p = layout.p, k = layout.k;
  LaneSandwich& sandwich = *sandwich_;
  for (Index i = 0; i < p; ++i) {
    sandwich.pivots[i] = rounded(factor_.pivots[i]);
    for (Index s = 0; s < i; ++s)
      sandwich.triangle[i * p + s] = sandwich.triangle[s * p + i] = rounded(factor_.row(i)[s]);
    for (const Index c : columns) results_.coef[i * k + c] = rounded(coef_[i * k + c]);
  }
  for (Index j = 0; j < p + k; ++j) {
    sandwich.origin[j] = origin(1 + j);
    sandwich.offset[j] = rounded(offset_[1 + j]);
  }
  if (model_.shared.fit_intercept) sandwich.inverse_weight = 1 / rounded(row(0)[0]);
  sandwich.find(*rows, columns, count(), results_);
}

// What a null vector moves has an infinite variance.
template <class Number>
void LaneSolver<Number>::mark_undetermined(const Indices& columns) {
  // The intercept moves if the null vector's value at the mean is this share of its terms.
  constexpr double kNoticeableShare = 1e-8;
  const Index p = layout.p, k = layout.k;
  const auto mark = [&](Index j, LaneMask is_open) {
    for (const Index c : columns)
      if (Vec& variance = results_.variances[j * k + c]; any_lane(is_open))
        variance = is_open ? simd::splat(kInfinity) : variance;
  };
  for (Index i = 0; i < p; ++i) {
    if (!any_lane(is_dropped_[i])) continue;
    Vec at_mean{}, terms{};
    for (Index j = 0; j <= i; ++j) {
      const Vec entry = rounded(factor_.inverse_row(i)[j]);
      mark(j, is_dropped_[i] & (entry != 0));
      at_mean += entry * mean(1 + j);
      terms += simd::abs(entry) * simd::sqrt(raw_[1 + j] / rounded(row(0)[0]));
    }
    mark(p, is_dropped_[i] & (simd::abs(at_mean) > kNoticeableShare * terms));
  }
}

template <class Number>
void LaneSolver<Number>::note_variances(const Indices& columns, Vec shift, LaneRows* rows) {
  const Vec dof = moments_.twice_decayed ? decayed_variances(shift) : classical_variances(shift);
  for (const Index c : columns) {
    results_.dof[c] = dof;
    for (Index i = 0; i <= layout.p; ++i) results_.variances[i * layout.k + c] = variances_[i];
  }
  if (sandwich_ && any_lane(is_safe_)) robust_variances(columns, rows);
  if (any_lane(is_deficient_)) mark_undetermined(columns);
}

// The residual and the total sums of squares.
template <class Number>
void LaneSolver<Number>::find_squares() {
  const Index p = layout.p, k = layout.k;
  for (Index t = 0; t < k; ++t) {
    Number rss = row(layout.squares_row())[1 + p + t];
    Vec scale = summed_[1 + p + t];
    results_.total_squares[t] = rounded(rss);
    for (Index i = 0; i < p; ++i) {
      const Number *const gram = row(i + 1) + 1, coef = coef_[i * k + t];
      Number half = fused(simd::splat(0.5) * gram[i], coef, -gram[p + t]);
      for (Index j = i + 1; j < p; ++j) half = fused(gram[j], coef_[j * k + t], half);
      rss = fused(coef + coef, half, rss);
      scale += squared(rounded(coef)) * summed_[1 + i];
    }
    // In double-doubles, what is lost lies below the rounding of the residuals themselves.
    if constexpr (!kIsWide<Number>) is_safe_ &= rounded(rss) >= kLeastResidualShare * scale;
    results_.rss[t] = rounded(rss) < 0 ? Vec{} : rounded(rss);
  }
}

template <class Number>
unsigned LaneSolver<Number>::solve(const LaneMoments<Number>& moments, const LaneJob& job,
                                   LaneRows* rows) {
  const Index p = layout.p, k = layout.k;
  const Rotation& rotation = model_.shared.rotation;
  const bool has_errors = members_.outputs.coef_std;
  moments_ = moments;
  LaneMask is_valid = model_.load(job), is_deficient{};
  if (std::exchange(model_.has_new_mean, false)) find_pull();
  const LaneMask is_short = moments.n_samples < double(members_.min_rows);
  is_safe_ = ~is_short;
  upcoming_ = job.upcoming;
  fetch_ahead();
  is_valid &= centre();
  fetch_ahead();
  if (model_.is_rotated()) {
    for (Index i = 0; i < p; ++i) std::copy_n(row(i + 1) + 1 + p, k, &coef_[i * k]);
    multiply_rows(coef_.data(), p, rotation.into, spare_.data());
  }
  for (const Indices& columns : model_.groups) {
    const Vec shift = model_.shifts[columns[0]];
    eliminate(columns, shift);
    fetch_ahead();
    check_accuracy(shift);
    fetch_ahead();
    if (any_lane(is_deficient_)) shorten(columns);
    if (has_errors) note_variances(columns, shift, rows);
    if (job.wants_any(columns)) is_deficient |= is_deficient_;
  }
  if (model_.is_rotated()) multiply_rows(coef_.data(), p, rotation.back, spare_.data());
  for (Index t = 0; t < k; ++t) {
    Number near = offset_[1 + p + t], far = origin(1 + p + t);
    for (Index j = 0; j < p; ++j) {
      const Number coef = coef_[j * k + t];
      near = fused(-offset_[1 + j], coef, near);
      far = fused(Number(-origin(1 + j)), coef, far);
      results_.coef[j * k + t] = rounded(coef);
    }
    is_safe_ &= simd::abs(results_.coef[p * k + t] = rounded(far + near)) < kInfinity;
  }
  if (has_errors) {
    find_squares();
    results_.find_errors();
  }
  fetch_ahead();
  return results_.write(job, moments.n_samples, is_valid & (is_safe_ | is_short), is_deficient);
}

template class LaneSolver<Vec>;
template class LaneSolver<WideVec>;

}  // namespace ridgekit

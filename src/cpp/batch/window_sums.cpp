#include "batch/window_sums.hpp"

namespace ridgekit {
namespace {

using simd::kLanes;
using simd::Vec;

// Decay ends in zero here, since subnormal numbers are slow, and a factor near 1 never moves them.
constexpr double kVanishing = 1e-290;

double times_decay(double a, double b) { return a * b < kVanishing ? 0 : a * b; }

Index n_products(Index p, Index vector) { return std::min(p, (vector + 1) * kLanes); }

Index size_of_set(Index p, Index n_vectors) {
  Index size = 3 * n_vectors;
  for (Index v = 0; v < n_vectors; ++v) size += n_products(p, v);
  return size;
}

// What is added to a sum: one row, or another sum.
template <class Number>
struct OneRow {
  static constexpr bool kHasProducts = false;
  Vec origin(Index v) const { return simd::load(values + v * kLanes); }

  ScalarOf<Number> weight;
  const double* values;
};

template <class Number>
struct ManyRows {
  static constexpr bool kHasProducts = true;
  Vec origin(Index v) const { return rounded(values[v]); }

  ScalarOf<Number> weight;
  const Number* values;
};

}  // namespace

template <class Number>
WindowSums<Number>::WindowSums(SeriesRows& rows, const MemberSolver& members, bool forgets)
    : solver(members, members.outputs.n_targets),
      members_(members),
      centre_(members.model.fit_intercept),
      forgets_(forgets),
      p_(solver.layout.p),
      n_vectors_(ceil_div(p_ + solver.layout.k, kLanes)),
      n_sets_(forgets && members.outputs.coef_std ? 2 : 1),
      set_size_(size_of_set(p_, n_vectors_)),
      gap_(n_vectors_),
      lanes_(n_sets_ * solver.layout.size()),
      window_rows_(rows) {
  std::ranges::fill(waiting_, empty());
  if (forgets) solver.expect_decay({});
}

template <class Number>
void WindowSums<Number>::clear(Sum& sum) const {
  sum = {.values = std::move(sum.values)};
  std::ranges::fill(sum.values, Number{});
}

// One set of `into` becomes that of `base` times `keep`, and `other`.
template <class Number>
template <bool Decays, class Other>
inline void WindowSums<Number>::combine(const Sum& base, double keep, const Other& other, Sum& into,
                                        Index set) {
  const Index p = p_, n_vectors = n_vectors_;
  const Number* const old = base.values.data() + set * set_size_;
  Number *const sums = into.values.data() + set * set_size_, *const gaps = gap_.data();
  const Scalar kept = Decays ? base.weights[set] * keep : base.weights[set],
               total = into.weights[set] = kept + other.weight;
  // The mean moves from that of the heavier part, so that the other's distance costs it no digits.
  const bool is_centred = centre_, is_other_heavier = rounded(other.weight) >= rounded(kept);
  Scalar gain = Other::kHasProducts ? Scalar{} : other.weight, step{};
  if (is_centred) {
    const Scalar inverse = rounded(total) > kVanishing ? reciprocal(total) : Scalar{};
    step = (is_other_heavier ? -kept : other.weight) * inverse;
    gain = is_other_heavier ? -step * other.weight : step * kept;
  }
  const Number factor = simd::splat(keep);
  const auto carried = [&](Index at) __attribute__((always_inline)) {
    if constexpr (Other::kHasProducts)
      return Decays ? fused(factor, old[at], other.values[at]) : old[at] + other.values[at];
    else
      return Decays ? factor * old[at] : old[at];
  };
  if (Other::kHasProducts && !is_centred) {
    for (Index at = 2 * n_vectors, end = set_size_; at < end; ++at) sums[at] = carried(at);
    return;
  }
  for (Index v = 0, at = 3 * n_vectors; v < n_vectors; ++v) {
    Number gap = other.origin(v);
    if (is_centred) {
      Number offset{};
      if constexpr (Other::kHasProducts) offset = other.values[n_vectors + v];
      gap = (gap - old[v]) + (offset - old[n_vectors + v]);
      const Vec anchor = is_other_heavier ? other.origin(v) : rounded(old[v]);
      offset = fused(in_all_lanes(step), gap, is_other_heavier ? offset : old[n_vectors + v]);
      sums[v] = anchor + rounded(offset);
      sums[n_vectors + v] = offset - (sums[v] - anchor);
    }
    gaps[v] = gap;
    const Number weighted = in_all_lanes(gain) * gap;
    sums[2 * n_vectors + v] = fused(weighted, gap, carried(2 * n_vectors + v));
    for (Index i = 0, count = n_products(p, v); i < count; ++i, ++at)
      sums[at] = fused(in_all_lanes(entry_of(gaps, i)), weighted, carried(at));
  }
}

// The row's weight is multiplied by `share`, and the base's by `keep`.
template <class Number>
inline void WindowSums<Number>::add_row(const Sum& base, double keep, const Row& row, double share,
                                        Sum& into) {
  into.n_samples = base.n_samples + 1;
  if (!forgets_) return combine<false>(base, 1, OneRow<Number>{row.weight, row.values}, into, 0);
  into.decayed_count = keep * base.decayed_count + share;
  for (Index set = 0; set < n_sets_; ++set) {
    combine<true>(base, keep, OneRow<Number>{share * row.weight, row.values}, into, set);
    keep = times_decay(keep, keep), share = times_decay(share, share);
  }
}

template <class Number>
void WindowSums<Number>::append(const Sum& earlier, const Row& row, Sum& into) {
  const double keep = times_decay(earlier.idle, row.decay);
  if (row.weight > 0) {
    add_row(earlier, keep, row, 1, into);
    into.decay = times_decay(earlier.decay, keep);
    into.idle = 1;
  } else {
    into = earlier;
    into.idle = keep;
  }
}

template <class Number>
void WindowSums<Number>::prepend(const Row& row, const Sum& later, Sum& into) {
  if (row.weight > 0) {
    add_row(later, 1, row, later.decay, into);
    into.decay = times_decay(later.decay, row.decay);
    into.idle = later.idle;
  } else {
    into = later;
    double& span = into.n_samples ? into.decay : into.idle;
    span = times_decay(span, row.decay);
  }
}

template <class Number>
inline void WindowSums<Number>::merge(const Sum& earlier, const Sum& later, Sum& into) {
  const auto rows_of = [&](Index set) {
    return ManyRows<Number>{later.weights[set], later.values.data() + set * set_size_};
  };
  const bool is_idle = later.n_samples == 0;
  into.n_samples = earlier.n_samples + later.n_samples;
  if (!forgets_) return combine<false>(earlier, 1, rows_of(0), into, 0);
  double keep = is_idle ? 1 : times_decay(earlier.idle, later.decay);
  into.decayed_count = keep * earlier.decayed_count + later.decayed_count;
  into.decay = times_decay(earlier.decay, keep);
  into.idle = is_idle ? times_decay(earlier.idle, later.idle) : later.idle;
  for (Index set = 0; set < n_sets_; ++set, keep = times_decay(keep, keep))
    combine<true>(earlier, keep, rows_of(set), into, set);
}

template <class Number>
void WindowSums<Number>::join(const Sum& earlier, const Sum& later, Sum& into) {
  merge(earlier, later, into);
  if (!forgets_ || &into != &earlier) return;
  // Only a sum that is carried on can decay without end.
  for (Number& value : into.values)
    value = choose(simd::abs(rounded(value)) < kVanishing, Number{}, value);
}

// To the time of the window's own row.
template <class Number>
void WindowSums<Number>::fade(Sum& sum) const {
  double factor = std::max(sum.idle, kMostIdle);
  sum.decayed_count *= factor;
  for (Index set = 0; set < n_sets_; ++set, factor *= factor) {
    sum.weights[set] = sum.weights[set] * factor;
    for (Index at = set * set_size_ + 2 * n_vectors_; at < (set + 1) * set_size_; ++at)
      sum.values[at] = sum.values[at] * simd::splat(factor);
  }
}

template <class Number>
void WindowSums<Number>::finish(const Window& window, const Sum& earlier, const Sum& later) {
  if (const Index count = earlier.n_samples + later.n_samples; count < members_.min_rows)
    return members_.outputs.put_no_data(window.problem, {&count, 1});
  Sum& whole = waiting_[n_waiting_];
  merge(earlier, later, whole);
  if (whole.idle < 1) fade(whole);
  windows_[n_waiting_] = window;
  if (++n_waiting_ == kLanes) flush();
}

template <class Number>
void WindowSums<Number>::move_to_lanes(Index set, Number* lanes) const {
  const SumsLayout& layout = solver.layout;
  const Number* from[kLanes];
  Vec high, low{};
  RIDGEKIT_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) {
    from[lane] = waiting_[lane].values.data() + set * set_size_;
    high[lane] = rounded(waiting_[lane].weights[set]);
    if constexpr (kIsWide<Number>) low[lane] = waiting_[lane].weights[set].low;
  }
  lanes[0] = Number(high) + low;
  const auto move = [&](Index at, Index row, Index v) __attribute__((always_inline)) {
    transpose_into(lanes + row * layout.stride + 1 + v * kLanes,
                   [&](int lane) -> const Number& { return from[lane][at]; });
  };
  for (Index v = 0, at = 3 * n_vectors_; v < n_vectors_; ++v) {
    if (centre_) {
      move(v, layout.origin_row(), v);
      move(n_vectors_ + v, 0, v);
    }
    if ((v + 1) * kLanes > p_) move(2 * n_vectors_ + v, layout.squares_row(), v);
    for (Index i = 0; i < n_products(p_, v); ++i) move(at++, 1 + i, v);
  }
}

template <class Number>
void WindowSums<Number>::flush() {
  if (n_waiting_ == 0) return;
  const SumsLayout& layout = solver.layout;
  const size_t count = std::exchange(n_waiting_, 0);
  for (size_t lane = count; lane < kLanes; ++lane) waiting_[lane] = waiting_[0];
  Index problems[kLanes];
  Vec n_samples, decayed_counts;
  RIDGEKIT_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) {
    problems[lane] = windows_[lane].problem;
    n_samples[lane] = waiting_[lane].n_samples;
    decayed_counts[lane] = waiting_[lane].decayed_count;
  }
  for (Index set = 0; set < n_sets_; ++set) move_to_lanes(set, &lanes_[set * layout.size()]);
  lanes_[layout.squares_row() * layout.stride] = forgets_ ? decayed_counts : n_samples;
  window_rows_.windows = {windows_, count};
  const unsigned bits =
      solver.solve({lanes_.data(), n_samples, true, n_sets_ > 1 ? &lanes_[layout.size()] : nullptr},
                   {{problems, count}}, &window_rows_);
  for (Index lane = 0; bits >> lane; ++lane)
    if (bits >> lane & 1) failed.push_back(windows_[lane]);
}

template class WindowSums<Vec>;
template class WindowSums<WideVec>;

}  // namespace ridgekit

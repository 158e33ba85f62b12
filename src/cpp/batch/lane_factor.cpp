#include "batch/lane_factor.hpp"

#include <bit>

namespace ridgekit {
namespace {

using simd::Vec;

// From this side on, the inverse costs more than an estimate and its trace is too loose a bound.
constexpr Index kLeastEstimatedSide = 24;

// Within 4%.
Vec rough_inverse_root(Vec value) {
  return std::bit_cast<Vec>(0x5FE6EB50C7B537A9 -
                            (std::bit_cast<LaneMask>(value) >> 1 & 0x3FFFFFFFFFFFFFFF));
}

}  // namespace

template <class Number>
void LaneFactor<Number>::grow() {
  work_.resize(std::max(std::ssize(work_), side_ * width_));
  if (std::ssize(pivots) >= side_) return;
  pivots.resize(side_);
  is_dropped.resize(side_);
  for (LaneVector* lanes : {&scales, &spreads, &column_}) lanes->resize(side_);
}

template <class Number>
void LaneFactor<Number>::reduce_panel([[maybe_unused]] Index first) {
  if constexpr (!kIsWide<Number>) {
    constexpr int kMost = 5;
    const Index width = width_;
    Vec *const work = work_.data(), *const panel = row(first);
    for (Index s = 0; s < first; ++s)
      for (int r = 0; r < kPanel; ++r)
        panel[r * width + s] = work[s * width + first + r] * pivots[s];
    for (Index j = first; j < width; j += kMost) {
      simd::with_constant<kMost>(width - j, [&](auto size) __attribute__((always_inline)) {
        constexpr int kSize = size;
        Vec tile[kPanel * kSize] = {};
        for (Index s = 0; s < first; ++s) {
          RIDGEKIT_UNROLL
          for (int at = 0; at < kPanel * kSize; ++at)
            tile[at] = simd::fma(panel[at % kPanel * width + s], work[s * width + j + at / kPanel],
                                 tile[at]);
        }
        RIDGEKIT_UNROLL
        for (int at = 0; at < kPanel * kSize; ++at)
          panel[at % kPanel * width + j + at / kPanel] -= tile[at];
      });
    }
  }
}

template <class Number>
void LaneFactor<Number>::substitute() {
  const Index p = side_, width = width_, m = width - p;
  for (Index i = p - 1; i >= 0; --i) {
    Number* const own = row(i);
    if (m == 1) {
      // The latest solution comes last, so that the others need not wait for it.
      Number value = own[p];
      for (Index j = p - 1; j > i; --j) value = fused(-own[j], work_[j * width + p], value);
      own[p] = value * pivots[i];
      continue;
    }
    if (i + 1 < p) subtract_rows(own + i + 1, own + width + p, width, p - 1 - i, m, own + p);
    for (Index c = p; c < width; ++c) own[c] = own[c] * pivots[i];
  }
}

template <class Number>
Number* LaneFactor<Number>::invert_row(Index i) {
  constexpr Index kStrip = 8;
  const Index p = side_;
  if (std::ssize(inverse_) < p * p) inverse_.resize(p * p);
  Number* const own = &inverse_[i * p];
  std::fill_n(own, std::min(p, i + kStrip), Number{});
  own[i] = simd::splat(1);
  for (Index j = 0; j < i; j += kStrip)
    subtract_rows(row(i) + j, &inverse_[j * p + j], p, i - j, std::min(kStrip, i - j), own + j);
  return own;
}

template <class Number>
void LaneFactor<Number>::add_spreads(Index i) {
  const Number* const own = inverse_row(i);
  const Vec pivot = rounded(pivots[i]);
  spreads[i] = Vec{};
  for (Index j = 0; j <= i; ++j)
    spreads[j] = simd::fma(rounded(own[j]) * pivot, rounded(own[j]), spreads[j]);
}

template <class Number>
void LaneFactor<Number>::invert() {
  for (Index i = 0; i < side_; ++i) {
    invert_row(i);
    add_spreads(i);
  }
}

template <class Number>
Vec LaneFactor<Number>::trace() const {
  Vec sum{};
  for (Index j = 0; j < side_; ++j) sum = simd::fma(scales[j], spreads[j], sum);
  return sum;
}

// The inverse of L with minus its absolute values below the diagonal dominates that of L. Any
// positive vector then bounds the largest eigenvalue, and one near the inverse scales does so well.
template <class Number>
Vec LaneFactor<Number>::bound_condition() {
  const Index p = side_;
  Vec* const x = column_.data();
  for (Index i = 0; i < p; ++i) {
    const Number* const own = row(i);
    Vec value = scales[i] * rough_inverse_root(scales[i]);
    for (Index s = 0; s < i; ++s) value = simd::fma(simd::abs(rounded(own[s])), x[s], value);
    x[i] = value;
  }
  Vec largest{};
  for (Index i = p - 1; i >= 0; --i) {
    const Number* const own = row(i);
    Vec value = x[i];
    for (Index j = p - 1; j > i; --j) value = simd::fma(simd::abs(rounded(own[j])), x[j], value);
    x[i] = value * rounded(pivots[i]);
    const Vec ratio = x[i] * scales[i] * rough_inverse_root(scales[i]);
    largest = ratio <= largest ? largest : largest * 0.0 + ratio;  // keeps NaN
  }
  return 1.1 * p * largest;
}

// Inverse iteration from a fixed irregular vector gives the norm of the scaled inverse. What it
// magnifies is the matrix of rounding errors, whose norm is about 2 sqrt(p) of their size.
template <class Number>
Vec LaneFactor<Number>::estimate_condition() {
  constexpr int kSteps = 3;
  constexpr double kShortfall = 3;  // of the estimate after so few steps
  const Index p = side_;
  Vec* const x = column_.data();
  const auto dot = [&](const Number* own, Index begin, Index end) __attribute__((always_inline)) {
    Vec sums[4] = {};
    Index j = begin;
    for (; j + 4 <= end; j += 4) {
      RIDGEKIT_UNROLL
      for (int s = 0; s < 4; ++s) sums[s] = simd::fma(rounded(own[j + s]), x[j + s], sums[s]);
    }
    for (; j < end; ++j) sums[0] = simd::fma(rounded(own[j]), x[j], sums[0]);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  };
  std::uint64_t state = 1;
  for (Index i = 0; i < p; ++i) {
    state = state * 6364136223846793005 + 1442695040888963407;
    x[i] = double(std::int64_t(state)) * 0x1p-63 * rough_inverse_root(scales[i]);
  }
  Vec before{}, after{};
  for (int step = 0; step < kSteps; ++step) {
    for (Index i = 0; i < p; ++i) x[i] = scales[i] * x[i] - dot(row(i), 0, i);
    before = std::exchange(after, Vec{});
    for (Index i = p - 1; i >= 0; --i) {
      x[i] = (x[i] - dot(row(i), i + 1, p)) * rounded(pivots[i]);
      after = simd::fma(scales[i] * x[i], x[i], after);
    }
  }
  return 2 * kShortfall * simd::sqrt(double(p) * after / before);
}

template <class Number>
LaneMask LaneFactor<Number>::is_conditioned(double limit, LaneMask asked, bool is_inverted) {
  if (side_ == 1) return scales[0] * rounded(pivots[0]) < limit;
  if (side_ >= kLeastEstimatedSide) return estimate_condition() < limit;
  const LaneMask is_bounded = bound_condition() < limit;
  if (!any_lane(asked & ~is_bounded)) return is_bounded;
  if (!is_inverted) invert();
  return is_bounded | (double(side_) * trace() < limit);
}

template class LaneFactor<Vec>;
template class LaneFactor<WideVec>;

}  // namespace ridgekit

#include "batch/lane_rows.hpp"

namespace ridgekit {

using simd::Vec;

LaneChunk::LaneChunk(Index n_features, Index n_targets, bool omit_nan, Index n_rows)
    : p(n_features),
      k(n_targets),
      width(1 + p + k),
      capacity(n_rows      ? n_rows
               : width > 8 ? 16
                           : 32),
      rows(capacity * width, simd::splat(1)),
      weights(capacity),
      has_gap(k),
      reading_share(std::clamp((18 - width) / 30.0, 0.0, 0.4)),
      summing_share(std::clamp((width - 1) / 12.0, 0.3, 1.0)),
      omit_nan_(omit_nan) {}

void LaneChunk::forget_gaps() {
  if (any_lane(std::exchange(lanes_with_gaps, LaneMask{}))) std::ranges::fill(has_gap, false);
}

void LaneChunk::prepare(Index n_rows, bool is_weighted) {
  count = n_rows;
  if (!is_weighted) std::fill_n(weights.begin(), count, simd::splat(1));
  if (omit_nan_) drop_missing();
}

void LaneChunk::drop_missing() {
  for (Index i = 0; i < count; ++i) {
    const std::span x(&rows[i * width + 1], p), y(&rows[i * width + 1 + p], k);
    Vec sum = x[0], other{};
    for (Index j = 2 - p % 2; j < p; j += 2) sum += x[j], other += x[j + 1];
    sum += p % 2 ? other : other + x[1];
    LaneMask is_dropped = kAllLanes, lacks_y{};
    for (const Vec value : y) is_dropped &= value != value, lacks_y |= value != value;
    if (any_lane(sum != sum)) {
      for (Vec& value : x) {
        is_dropped |= value != value;
        value = value == value ? value : Vec{};
      }
    }
    const Vec weight = weights[i];
    weights[i] = (is_dropped & (weight > 0)) ? weight * 0.0 : weight;
    const LaneMask is_gap = lacks_y & ~is_dropped & (weight > 0);
    lanes_with_gaps |= is_gap;
    for (Index t = 0; k > 1 && t < k; ++t) has_gap[t] |= any_lane(is_gap & (y[t] != y[t]));
    for (Vec& value : y) value = value == value ? value : Vec{};
  }
}

}  // namespace ridgekit

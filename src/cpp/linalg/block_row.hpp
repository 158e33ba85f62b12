// One row of a block, as in blocks.hpp, in registers.
#pragma once

#include "runtime/simd.hpp"

namespace ridgekit {

inline constexpr int kMostRowVectors = 4;

// `Part` is a double for a single column, and otherwise a vector.
template <class Part, int Count>
struct BlockRow {
  static constexpr Index kWidth = Count * sizeof(Part) / sizeof(double);

  template <class Value>
  static RIDGEKIT_INLINE BlockRow of(const Value& value) {
    BlockRow row;
    RIDGEKIT_UNROLL
    for (int v = 0; v < Count; ++v) row.parts[v] = value(v);
    return row;
  }
  static RIDGEKIT_INLINE BlockRow all(double value) {
    return of([=](int) { return value - Part{}; });
  }
  static RIDGEKIT_INLINE BlockRow load(const double* from) {
    if constexpr (kWidth == 1)
      return {{*from}};
    else
      return of([=](int v) { return simd::load(from + v * simd::kLanes); });
  }
  RIDGEKIT_INLINE void store(double* to) const {
    if constexpr (kWidth == 1) {
      *to = parts[0];
    } else {
      RIDGEKIT_UNROLL
      for (int v = 0; v < Count; ++v) simd::store(to + v * simd::kLanes, parts[v]);
    }
  }

  RIDGEKIT_INLINE BlockRow operator+(const BlockRow& b) const {
    return of([&](int v) { return parts[v] + b.parts[v]; });
  }
  RIDGEKIT_INLINE BlockRow operator-(const BlockRow& b) const {
    return of([&](int v) { return parts[v] - b.parts[v]; });
  }
  RIDGEKIT_INLINE BlockRow operator*(const BlockRow& b) const {
    return of([&](int v) { return parts[v] * b.parts[v]; });
  }
  // This plus a times b.
  RIDGEKIT_INLINE BlockRow plus(const BlockRow& a, const BlockRow& b) const {
    if constexpr (kWidth > 1)
      return of([&](int v) { return simd::fma(a.parts[v], b.parts[v], parts[v]); });
    else if constexpr (simd::kFusedMultiplyAdd)
      return {{std::fma(a.parts[0], b.parts[0], parts[0])}};
    else
      return *this + a * b;
  }
  // Zero where this is not positive.
  RIDGEKIT_INLINE BlockRow inverse() const {
    return of([&](int v) { return parts[v] > 0 ? 1 / parts[v] : Part{}; });
  }

  Part parts[Count];
};

// Calls body(row) with a row of zeros of this width, which is at most kMostRowVectors vectors.
template <class Body>
__attribute__((flatten)) void with_block_row(Index width, const Body& body) {
  if (width == 1) return body(BlockRow<double, 1>{});
  simd::with_constant<kMostRowVectors>(width / simd::kLanes,
                                       [&](auto count) { body(BlockRow<simd::Vec, count>{}); });
}

}  // namespace ridgekit

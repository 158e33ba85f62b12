// Sums of products with about 32 digits, for doubles and for SIMD vectors of them.
#pragma once

#include "runtime/simd.hpp"

namespace ridgekit {

// The exact value of a * b - product, where product is the rounded a * b.
template <class T>
RIDGEKIT_INLINE T product_error(T a, T b, T product) {
  if constexpr (!simd::kFusedMultiplyAdd) {
    const auto high_half = [](T value) {
      const T spread = value * 134217729.0;  // 2^27 + 1, Veltkamp's splitter
      return spread - (spread - value);
    };
    const T a_high = high_half(a), a_low = a - a_high, b_high = high_half(b), b_low = b - b_high;
    return ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low;
  } else if constexpr (std::is_same_v<T, double>) {
    return std::fma(a, b, -product);
  } else {
    return simd::fma(a, b, -product);
  }
}

// The unevaluated sum high + low.
template <class T = double>
struct DoubleDouble {
  T high{}, low{};

  RIDGEKIT_INLINE void add(T value, T small = T{}) {
    const T total = high + value, taken = total - high;
    low += ((high - (total - taken)) + (value - taken)) + small;
    high = total;
  }
  RIDGEKIT_INLINE void add_product(T a, T b) {
    const T product = a * b;
    add(product, product_error(a, b, product));
  }
  RIDGEKIT_INLINE void add_product(T a, DoubleDouble b) {
    const T product = a * b.high;
    if constexpr (std::is_same_v<T, double>)
      add(product, a * b.low + product_error(a, b.high, product));
    else
      add(product, simd::fma(a, b.low, product_error(a, b.high, product)));
  }
  // The same number with `low` below the last digit of `high`.
  RIDGEKIT_INLINE DoubleDouble normalised() const {
    DoubleDouble result{high, T{}};
    result.add(low);
    return result;
  }
  RIDGEKIT_INLINE T rounded() const { return high + low; }
};

}  // namespace ridgekit

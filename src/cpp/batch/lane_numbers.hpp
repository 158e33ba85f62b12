// The two kinds of number that lanes work in: a SIMD vector of doubles, and one of double-doubles
// for the problems whose normal equations would lose digits. Lane code is written once for both.
#pragma once

#include "runtime/double_double.hpp"

namespace ridgekit {

using LaneVector = std::vector<simd::Vec>;
using LaneMask = decltype(simd::Vec{} < simd::Vec{});

inline constexpr LaneMask kAllLanes = ~LaneMask{};

inline double* doubles_of(simd::Vec* lanes) { return reinterpret_cast<double*>(lanes); }
inline const double* doubles_of(const simd::Vec* lanes) {
  return reinterpret_cast<const double*>(lanes);
}

RIDGEKIT_INLINE unsigned bits_of(LaneMask mask) {
#if defined(__AVX512F__)
  return _mm512_movepi64_mask(__m512i(mask));
#elif defined(__AVX2__)
  return _mm256_movemask_pd(__m256d(mask));
#else
  return (mask[0] & 1) | (mask[1] & 2);
#endif
}

RIDGEKIT_INLINE bool any_lane(LaneMask mask) { return bits_of(mask) != 0; }

// A double-double with operators. Each result is off by about 1e-32 of its operands.
template <class T>
struct Wide {
  Wide() = default;
  RIDGEKIT_INLINE Wide(T value, T remainder = T{}) : high(value), low(remainder) {}

  RIDGEKIT_INLINE friend Wide operator-(Wide a) { return {-a.high, -a.low}; }
  RIDGEKIT_INLINE friend Wide operator+(Wide a, Wide b) {
    DoubleDouble<T> sum{a.high, a.low};
    sum.add(b.high, b.low);
    return normalised(sum.high, sum.low);
  }
  RIDGEKIT_INLINE friend Wide operator-(Wide a, Wide b) { return a + -b; }
  RIDGEKIT_INLINE friend Wide operator*(Wide a, Wide b) {
    const Wide raw = loose_product(a, b);
    return normalised(raw.high, raw.low);
  }
  RIDGEKIT_INLINE friend Wide fused(Wide a, Wide b, Wide c) { return c + loose_product(a, b); }
  RIDGEKIT_INLINE friend Wide reciprocal(Wide a) {
    const T guess = 1 / a.high;
    return normalised(guess, guess * fused(-a, guess, T{} + 1).high);
  }
  RIDGEKIT_INLINE friend T rounded(Wide a) { return a.high; }

  T high{}, low{};

 private:
  static RIDGEKIT_INLINE Wide normalised(T large, T small) {
    const T sum = large + small;
    return {sum, small - (sum - large)};
  }
  static RIDGEKIT_INLINE Wide loose_product(Wide a, Wide b) {
    const T product = a.high * b.high, error = product_error(a.high, b.high, product);
    if constexpr (std::is_same_v<T, double>)
      return {product, a.high * b.low + (a.low * b.high + error)};
    else
      return {product, simd::fma(a.high, b.low, simd::fma(a.low, b.high, error))};
  }
};

using WideVec = Wide<simd::Vec>;

template <class Number>
inline constexpr bool kIsWide = std::is_same_v<Number, WideVec>;

// How much more cancellation the numbers bear than doubles do, with a digit to spare.
template <class Number>
inline constexpr double kExtraRoom = kIsWide<Number> ? 1e15 : 1;

// One lane of a number.
template <class Number>
using ScalarOf = std::conditional_t<kIsWide<Number>, Wide<double>, double>;

RIDGEKIT_INLINE simd::Vec fused(simd::Vec a, simd::Vec b, simd::Vec c) {
  return simd::fma(a, b, c);
}
RIDGEKIT_INLINE simd::Vec squared(simd::Vec a) { return a * a; }
RIDGEKIT_INLINE simd::Vec reciprocal(simd::Vec a) { return 1 / a; }
RIDGEKIT_INLINE double reciprocal(double a) { return 1 / a; }
RIDGEKIT_INLINE simd::Vec rounded(simd::Vec a) { return a; }
RIDGEKIT_INLINE double rounded(double a) { return a; }

RIDGEKIT_INLINE simd::Vec in_all_lanes(double a) { return simd::splat(a); }
RIDGEKIT_INLINE WideVec in_all_lanes(Wide<double> a) {
  return {simd::splat(a.high), simd::splat(a.low)};
}

RIDGEKIT_INLINE simd::Vec choose(LaneMask mask, simd::Vec a, simd::Vec b) { return mask ? a : b; }
RIDGEKIT_INLINE WideVec choose(LaneMask mask, WideVec a, WideVec b) {
  return {mask ? a.high : b.high, mask ? a.low : b.low};
}

// Entry i of numbers whose lanes hold consecutive values.
RIDGEKIT_INLINE double entry_of(const simd::Vec* values, size_t i) { return doubles_of(values)[i]; }
RIDGEKIT_INLINE Wide<double> entry_of(const WideVec* values, size_t i) {
  const WideVec& value = values[i / simd::kLanes];
  return {doubles_of(&value.high)[i % simd::kLanes], doubles_of(&value.low)[i % simd::kLanes]};
}

// From a number in each lane's own place to a number for each of its lanes' values.
template <class Number, class Source>
RIDGEKIT_INLINE void transpose_into(Number* into, const Source& of_lane) {
  const auto turn = [&](const auto& part) __attribute__((always_inline)) {
    simd::Vec square[simd::kLanes];
    RIDGEKIT_UNROLL
    for (int lane = 0; lane < simd::kLanes; ++lane) square[lane] = part(of_lane(lane));
    simd::transpose(square);
    RIDGEKIT_UNROLL
    for (int i = 0; i < simd::kLanes; ++i) part(into[i]) = square[i];
  };
  if constexpr (kIsWide<Number>) {
    turn([](auto& value) -> auto& { return value.high; });
    turn([](auto& value) -> auto& { return value.low; });
  } else {
    turn([](auto& value) -> auto& { return value; });
  }
}

// into[j] -= the sum over i < count of factors[i] rows[i * stride + j], for j < width.
template <class Number>
RIDGEKIT_INLINE void subtract_rows(const Number* factors, const Number* rows, Index stride,
                                   Index count, Index width, Number* into) {
  constexpr int kMost = kIsWide<Number> ? 3 : 8;
  for (Index first = 0; first < width; first += kMost) {
    simd::with_constant<kMost>(width - first, [&](auto size) __attribute__((always_inline)) {
      constexpr int kSize = size;
      Number sums[kSize];
      RIDGEKIT_UNROLL
      for (int j = 0; j < kSize; ++j) sums[j] = into[first + j];
      for (Index i = 0; i < count; ++i) {
        RIDGEKIT_UNROLL
        for (int j = 0; j < kSize; ++j)
          sums[j] = fused(-factors[i], rows[i * stride + first + j], sums[j]);
      }
      RIDGEKIT_UNROLL
      for (int j = 0; j < kSize; ++j) into[first + j] = sums[j];
    });
  }
}

}  // namespace ridgekit

// One vector of doubles, as wide as this module's instruction set allows.
#pragma once

#include <cstring>
#include <utility>

#include "runtime/matrix.hpp"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define RIDGEKIT_INLINE inline __attribute__((always_inline))
#define RIDGEKIT_UNROLL _Pragma("GCC unroll 32")

namespace ridgekit::simd {

#if defined(__AVX512F__)
inline constexpr int kLanes = 8;
#elif defined(__AVX2__)
inline constexpr int kLanes = 4;
#else
inline constexpr int kLanes = 2;
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
inline constexpr int kRegisters = 32;
#else
inline constexpr int kRegisters = 16;
#endif

#if defined(__FMA__) || defined(__aarch64__)
inline constexpr bool kFusedMultiplyAdd = true;
#else
inline constexpr bool kFusedMultiplyAdd = false;
#endif

using Vec = double __attribute__((vector_size(kLanes * sizeof(double))));
using FloatVec = float __attribute__((vector_size(kLanes * sizeof(float))));

constexpr Index padded(Index size) { return round_up(size, kLanes); }

RIDGEKIT_INLINE Vec splat(double value) { return value - Vec{}; }

// Loads and stores need no alignment.
template <class Scalar = double>
RIDGEKIT_INLINE Vec load(const void* from) {
  std::conditional_t<std::is_same_v<Scalar, float>, FloatVec, Vec> value;
  std::memcpy(&value, from, sizeof value);
  // GCC splits the generic conversion into halves.
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<Scalar, float>) return _mm512_cvtps_pd(value);
#elif defined(__AVX2__)
  if constexpr (std::is_same_v<Scalar, float>) return _mm256_cvtps_pd(value);
#endif
  return __builtin_convertvector(value, Vec);
}

RIDGEKIT_INLINE void store(double* to, Vec value) {
  typedef Vec Unaligned __attribute__((aligned(sizeof(double))));
  *reinterpret_cast<Unaligned*>(to) = value;
}

// The first `count` lanes, 0 <= count <= kLanes; the others are zero and their memory is untouched.
template <class Scalar = double>
RIDGEKIT_INLINE Vec load_first(const void* from, Index count) {
#if defined(__AVX512F__)
  const auto mask = static_cast<__mmask8>((1u << count) - 1);
  if constexpr (std::is_same_v<Scalar, float>)
    return _mm512_cvtps_pd(_mm256_maskz_loadu_ps(mask, from));
  else
    return _mm512_maskz_loadu_pd(mask, from);
#else
  if (count == kLanes) return load<Scalar>(from);
  Vec value{};
  RIDGEKIT_UNROLL
  for (int lane = 0; lane < kLanes - 1; ++lane) {
    Scalar scalar = 0;
    if (lane < count)
      std::memcpy(&scalar, static_cast<const char*>(from) + lane * sizeof scalar, sizeof scalar);
    value[lane] = scalar;
  }
  return value;
#endif
}

// Loads some lanes, from `begin` up to `end`. The others keep their value, and their memory is
// untouched.
class LaneRange {
 public:
  LaneRange() = default;
  LaneRange(Index begin, Index end) {
    const auto below = [](Index lane) { return (1u << std::clamp<Index>(lane, 0, kLanes)) - 1; };
    bits_ = below(end) & ~below(begin);
  }

  RIDGEKIT_INLINE Vec load(const char* from, Vec others) const {
#if defined(__AVX512F__)
    return _mm512_mask_loadu_pd(others, bits_, from);
#elif defined(__AVX2__)
    const auto mask = (_mm256_set_epi64x(8, 4, 2, 1) & bits_) != 0;
    return mask ? _mm256_maskload_pd(reinterpret_cast<const double*>(from), __m256i(mask)) : others;
#else
    RIDGEKIT_UNROLL
    for (int lane = 0; lane < kLanes; ++lane)
      if (bits_ >> lane & 1) others[lane] = reinterpret_cast<const double*>(from)[lane];
    return others;
#endif
  }

 private:
  unsigned char bits_ = 0;
};

RIDGEKIT_INLINE void store_first(double* to, Vec value, Index count) {
#if defined(__AVX512F__)
  _mm512_mask_storeu_pd(to, static_cast<__mmask8>((1u << count) - 1), value);
#else
  if (count == kLanes) return store(to, value);
  RIDGEKIT_UNROLL
  for (int lane = 0; lane < kLanes - 1; ++lane)
    if (lane < count) to[lane] = value[lane];
#endif
}

// a * b + c, rounded once where kFusedMultiplyAdd holds.
RIDGEKIT_INLINE Vec fma(Vec a, Vec b, Vec c) {
#if defined(__AVX512F__)
  return _mm512_fmadd_pd(a, b, c);
#elif defined(__AVX2__)
  return _mm256_fmadd_pd(a, b, c);
#elif defined(__aarch64__)
  return vfmaq_f64(c, a, b);
#elif defined(__FMA__)
  return _mm_fmadd_pd(a, b, c);
#else
  return a * b + c;
#endif
}

RIDGEKIT_INLINE Vec sqrt(Vec value) {
#if defined(__AVX512F__)
  return _mm512_sqrt_pd(value);
#elif defined(__AVX2__)
  return _mm256_sqrt_pd(value);
#else
  return Vec{std::sqrt(value[0]), std::sqrt(value[1])};
#endif
}

RIDGEKIT_INLINE Vec abs(Vec value) {
  using Bits = decltype(value < value);
  return reinterpret_cast<Vec>(reinterpret_cast<Bits>(value) & 0x7FFFFFFFFFFFFFFF);
}

RIDGEKIT_INLINE double sum(Vec value) {
#if defined(__AVX512F__)
  return _mm512_reduce_add_pd(value);
#elif defined(__AVX2__)
  return (value[0] + value[2]) + (value[1] + value[3]);
#else
  return value[0] + value[1];
#endif
}

namespace detail {
template <int Step, int... Lane>
RIDGEKIT_INLINE void exchange(Vec& a, Vec& b, std::integer_sequence<int, Lane...>) {
#if defined(__clang__)
  const Vec low = __builtin_shufflevector(a, b, (Lane & Step ? kLanes + Lane - Step : Lane)...);
  b = __builtin_shufflevector(a, b, (Lane & Step ? kLanes + Lane : Lane + Step)...);
#else
  using Picks = decltype(a < b);
  const Vec low = __builtin_shuffle(a, b, Picks{(Lane & Step ? kLanes + Lane - Step : Lane)...});
  b = __builtin_shuffle(a, b, Picks{(Lane & Step ? kLanes + Lane : Lane + Step)...});
#endif
  a = low;
}
}  // namespace detail

template <int Step = 1>
RIDGEKIT_INLINE void transpose(Vec (&rows)[kLanes]) {
  if constexpr (Step < kLanes) {
    RIDGEKIT_UNROLL
    for (int i = 0; i < kLanes; ++i)
      if (!(i & Step))
        detail::exchange<Step>(rows[i], rows[i | Step], std::make_integer_sequence<int, kLanes>{});
    transpose<2 * Step>(rows);
  }
}

// Calls body(std::integral_constant<int, count>) for a run-time count in 1..Most.
template <int Most, class Body>
RIDGEKIT_INLINE void with_constant(Index count, const Body& body) {
  if constexpr (Most > 1) {
    if (count < Most) return with_constant<Most - 1>(count, body);
  }
  body(std::integral_constant<int, Most>{});
}

}  // namespace ridgekit::simd

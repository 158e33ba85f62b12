// One vector of doubles, as wide as this module's instruction set allows.
#pragma once

#include <cstdint>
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

template <class Scalar, int Count>
struct VectorType {
  typedef Scalar type __attribute__((vector_size(Count * sizeof(Scalar))));
};
// As many values as a vector has doubles, and as many as fill a register.
template <class Scalar>
using Lanes = typename VectorType<Scalar, kLanes>::type;
template <class Scalar>
using Register = typename VectorType<Scalar, kLanes * sizeof(double) / sizeof(Scalar)>::type;

using Vec = Lanes<double>;
using FloatVec = Lanes<float>;

constexpr Index padded(Index size) { return round_up(size, kLanes); }

RIDGEKIT_INLINE Vec splat(double value) { return value - Vec{}; }

// GCC splits the generic conversions into halves, or into scalars.
template <class Scalar>
RIDGEKIT_INLINE Vec to_doubles(Lanes<Scalar> value) {
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<Scalar, float>) return _mm512_cvtps_pd(value);
  if constexpr (std::is_same_v<Scalar, std::int32_t>) return _mm512_cvtepi32_pd(__m256i(value));
#elif defined(__AVX2__)
  if constexpr (std::is_same_v<Scalar, float>) return _mm256_cvtps_pd(value);
  if constexpr (std::is_same_v<Scalar, std::int32_t>) return _mm256_cvtepi32_pd(__m128i(value));
#endif
#if defined(__AVX2__)
  if constexpr (sizeof(Scalar) == 1) {
    __m128i bytes{};
    std::memcpy(&bytes, &value, sizeof value);
    const __m256i wide =
        std::is_signed_v<Scalar> ? _mm256_cvtepi8_epi32(bytes) : _mm256_cvtepu8_epi32(bytes);
    Lanes<std::int32_t> integers;
    std::memcpy(&integers, &wide, sizeof integers);
    return to_doubles<std::int32_t>(integers);
  }
#endif
  return __builtin_convertvector(value, Vec);
}

// Loads and stores need no alignment.
template <class Values>
RIDGEKIT_INLINE Values load_unconverted(const void* from) {
  Values values;
  std::memcpy(&values, from, sizeof values);
  return values;
}

template <class Scalar = double>
RIDGEKIT_INLINE Vec load(const void* from) {
  return to_doubles<Scalar>(load_unconverted<Lanes<Scalar>>(from));
}

RIDGEKIT_INLINE void store(double* to, Vec value) {
  typedef Vec Unaligned __attribute__((aligned(sizeof(double))));
  *reinterpret_cast<Unaligned*>(to) = value;
}

RIDGEKIT_INLINE void store(float* to, Vec value) {
  typedef FloatVec Unaligned __attribute__((aligned(sizeof(float))));
  *reinterpret_cast<Unaligned*>(to) = __builtin_convertvector(value, FloatVec);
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

RIDGEKIT_INLINE Register<float> fma(Register<float> a, Register<float> b, Register<float> c) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(__AVX2__)
  return _mm256_fmadd_ps(a, b, c);
#elif defined(__aarch64__)
  return vfmaq_f32(c, a, b);
#else
  return a * b + c;
#endif
}

// c + a * b in each 32-bit lane, where the product is the dot product of two pairs of int16.
// It is exact unless c overflows. Call it only if has_pair_products().
RIDGEKIT_INLINE Register<std::int32_t> fma(Register<std::int32_t> a, Register<std::int32_t> b,
                                           Register<std::int32_t> c) {
#if defined(__AVX512F__)
  // The module is not compiled for VNNI, and with the intrinsic GCC 12 spills a tile's sums.
  asm("vpdpwssd %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
  return c;
#elif defined(__AVX2__)
  c += Register<std::int32_t>(_mm256_madd_epi16(__m256i(a), __m256i(b)));
  // Keeps the compiler from regrouping the sums, for which it has no registers.
  asm("" : "+x"(c));
  return c;
#else
  return c + (a >> 16) * (b >> 16) + (a << 16 >> 16) * (b << 16 >> 16);
#endif
}

// In two's complement, for values that fit 32 bits.
RIDGEKIT_INLINE Lanes<std::uint32_t> nearest_integers(Vec value) {
#if defined(__AVX512F__)
  return Lanes<std::uint32_t>(_mm512_cvtpd_epi32(value));
#elif defined(__AVX2__)
  return Lanes<std::uint32_t>(_mm256_cvtpd_epi32(value));
#else
  return Lanes<std::uint32_t>{std::uint32_t(std::lrint(value[0])),
                              std::uint32_t(std::lrint(value[1]))};
#endif
}

// Whether this processor multiplies pairs of int16 faster than floats.
inline bool has_pair_products() {
#if defined(__AVX512F__)
  return __builtin_cpu_supports("avx512vnni");
#else
  return kLanes == 4;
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

#include "linalg/row_operations.hpp"

#include "linalg/tile.hpp"

namespace ridgekit {
namespace {

// The first `count` lanes of a register, as in simd::load_first() and simd::store_first().
RIDGEKIT_INLINE simd::Vec load_lanes(const double* from, Index count) {
  return simd::load_first(from, count);
}

RIDGEKIT_INLINE void store_lanes(double* to, simd::Vec value, Index count) {
  simd::store_first(to, value, count);
}

RIDGEKIT_INLINE simd::Register<float> load_lanes(const float* from, Index count) {
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps(static_cast<__mmask16>((1u << count) - 1), from);
#else
  if (count == kLanesOf<float>) return simd::load_unconverted<simd::Register<float> >(from);
  simd::Register<float> value{};
  RIDGEKIT_UNROLL
  for (int lane = 0; lane < kLanesOf<float> - 1; ++lane)
    if (lane < count) value[lane] = from[lane];
  return value;
#endif
}

RIDGEKIT_INLINE void store_lanes(float* to, simd::Register<float> value, Index count) {
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(to, static_cast<__mmask16>((1u << count) - 1), value);
#else
  if (count == kLanesOf<float>) return void(std::memcpy(to, &value, sizeof value));
  RIDGEKIT_UNROLL
  for (int lane = 0; lane < kLanesOf<float> - 1; ++lane)
    if (lane < count) to[lane] = value[lane];
#endif
}

}  // namespace

template <class Scalar>
void subtract_combination(const Scalar* factors, Index factor_stride, const Scalar* rows,
                          Index row_stride, Index count, Index size, double scale, Scalar* into) {
  using Register = simd::Register<Scalar>;
  constexpr int kMostVectors = 8, kWidth = kLanesOf<Scalar>;
  for (Index first = 0; first < size; first += kMostVectors * kWidth) {
    const Index width = std::min<Index>(kMostVectors * kWidth, size - first);
    simd::with_constant<kMostVectors>(ceil_div(width, kWidth), [&](auto n_vectors) {
      constexpr int kLast = n_vectors - 1;
      const Index rest = width - kLast * kWidth;
      const auto read = [&](const Scalar* row, int v) {
        return v < kLast ? simd::load_unconverted<Register>(row + v * kWidth)
                         : load_lanes(row + v * kWidth, rest);
      };
      Register sums[kLast + 1] = {};
      for (Index i = 0; i < count; ++i) {
        const Register factor = factors[i * factor_stride] - Register{};
        RIDGEKIT_UNROLL
        for (int v = 0; v <= kLast; ++v)
          sums[v] = simd::fma(factor, read(rows + i * row_stride + first, v), sums[v]);
      }
      RIDGEKIT_UNROLL
      for (int v = 0; v <= kLast; ++v)
        store_lanes(into + first + v * kWidth,
                    (read(into + first, v) - sums[v]) * static_cast<Scalar>(scale),
                    v < kLast ? kWidth : rest);
    });
  }
}

template void subtract_combination(const double*, Index, const double*, Index, Index, Index, double,
                                   double*);
template void subtract_combination(const float*, Index, const float*, Index, Index, Index, double,
                                   float*);

}  // namespace ridgekit

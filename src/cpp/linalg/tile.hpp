// The register tile behind every matrix product.
#pragma once

#include "runtime/simd.hpp"

namespace ridgekit {

inline constexpr int kTileRows = simd::kRegisters / 4;
inline constexpr int kTileVectors = 3;
inline constexpr int kTileCols = kTileVectors * simd::kLanes;

// Two factors of a product. a(r, l) is a[r * a_row_stride + l * a_depth_stride], and b(l, c) is
// b[l * b_stride + c]. Each row of b must be readable up to a whole number of vectors.
struct TileFactors {
  const double* a;
  Index a_row_stride, a_depth_stride;
  const double* b;
  Index b_stride, depth;
  // Cache lines to request meanwhile, two for each step of the depth.
  std::span<const char* const> upcoming{};
};

// sums += a b
template <int Rows, int Vectors>
RIDGEKIT_INLINE void accumulate_tile(const TileFactors& factors, simd::Vec (&sums)[Rows][Vectors]) {
  const double *a = factors.a, *b = factors.b;
  const char* const* line = factors.upcoming.data();
  const char* const* const last_line = line + factors.upcoming.size() / 2 * 2;
  for (Index l = 0; l < factors.depth; ++l, a += factors.a_depth_stride, b += factors.b_stride) {
    if (line != last_line) {
      __builtin_prefetch(*line++, 0, 2);
      __builtin_prefetch(*line++, 0, 2);
    }
    simd::Vec row[Vectors];
    RIDGEKIT_UNROLL
    for (int v = 0; v < Vectors; ++v) row[v] = simd::load(b + v * simd::kLanes);
    RIDGEKIT_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const simd::Vec value = simd::splat(a[r * factors.a_row_stride]);
      RIDGEKIT_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[r][v] = simd::fma(value, row[v], sums[r][v]);
    }
  }
}

// c += scale * a b, for up to kTileRows rows and kTileCols columns.
void add_tile(double scale, const TileFactors& factors, Index rows, Index cols, double* c,
              Index c_stride);

}  // namespace ridgekit

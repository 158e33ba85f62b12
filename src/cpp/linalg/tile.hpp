// The register tile behind every matrix product.
#pragma once

#include "runtime/lookahead.hpp"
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
  // Memory to request meanwhile: two cache lines in each of the first `n_fetching` steps.
  Lookahead* ahead = nullptr;
  Index n_fetching = 0;
};

// sums += a b
template <int Rows, int Vectors>
RIDGEKIT_INLINE void accumulate_tile(const TileFactors& factors, simd::Vec (&sums)[Rows][Vectors]) {
  const double *a = factors.a, *b = factors.b;
  const Index a_row_stride = factors.a_row_stride;
  const auto step = [&]() __attribute__((always_inline)) {
    simd::Vec row[Vectors];
    RIDGEKIT_UNROLL
    for (int v = 0; v < Vectors; ++v) row[v] = simd::load(b + v * simd::kLanes);
    RIDGEKIT_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const simd::Vec value = simd::splat(a[r * a_row_stride]);
      RIDGEKIT_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[r][v] = simd::fma(value, row[v], sums[r][v]);
    }
    a += factors.a_depth_stride;
    b += factors.b_stride;
  };
  Index l = 0;
  if (const Index n_fetching = std::min(factors.n_fetching, factors.depth)) {
    Lookahead::Cursor cursor = factors.ahead->cursor;
    for (; l < n_fetching; ++l) {
      cursor.fetch();
      cursor.fetch();
      step();
    }
    factors.ahead->cursor = cursor;
  }
  _Pragma("GCC unroll 2") for (; l < factors.depth; ++l) step();
}

// c += scale * a b, for up to kTileRows rows and kTileCols columns.
void add_tile(double scale, const TileFactors& factors, Index rows, Index cols, double* c,
              Index c_stride);

}  // namespace ridgekit

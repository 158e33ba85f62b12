// The register tile behind every matrix product. Its scalar is double, float or IntegerPair.
#pragma once

#include "runtime/lookahead.hpp"
#include "runtime/simd.hpp"

namespace ridgekit {

// Two int16 that follow each other in the depth of a product, the first in the low half.
using IntegerPair = std::int32_t;

template <class Scalar>
inline constexpr int kLanesOf = sizeof(simd::Vec) / sizeof(Scalar);
inline constexpr int kTileRows = simd::kRegisters / 4;
inline constexpr int kTileVectors = 3;
template <class Scalar>
inline constexpr int kTileColsOf = kTileVectors * kLanesOf<Scalar>;
inline constexpr int kTileCols = kTileColsOf<double>;

// Two factors of a product. a(r, l) is a[r * a_row_stride + l * a_depth_stride], and b(l, c) is
// b[l * b_stride + c]. Each row of b must be readable up to a whole number of vectors.
template <class Scalar = double>
struct TileFactors {
  const Scalar* a;
  Index a_row_stride, a_depth_stride;
  const Scalar* b;
  Index b_stride, depth;
  // Memory to request meanwhile: two cache lines in each of the first `n_fetching` steps.
  Lookahead* ahead = nullptr;
  Index n_fetching = 0;
};

// sums += a b
template <class Scalar = double, int Rows, int Vectors>
RIDGEKIT_INLINE void accumulate_tile(const TileFactors<Scalar>& factors,
                                     simd::Register<Scalar> (&sums)[Rows][Vectors]) {
  using Register = simd::Register<Scalar>;
  const Scalar *a = factors.a, *b = factors.b;
  const Index a_row_stride = factors.a_row_stride;
  const auto step = [&]() __attribute__((always_inline)) {
    Register row[Vectors];
    RIDGEKIT_UNROLL
    for (int v = 0; v < Vectors; ++v)
      row[v] = simd::load_unconverted<Register>(b + v * kLanesOf<Scalar>);
    RIDGEKIT_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Register value = a[r * a_row_stride] - Register{};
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

// c += scale * a b, for up to kTileRows rows and kTileColsOf<Scalar> columns. The sums have the
// type of the factors until they are added to c.
void add_tile(double scale, const TileFactors<>& factors, Index rows, Index cols, double* c,
              Index c_stride);
template <class Total>
void add_tile(double scale, const TileFactors<float>& factors, Index rows, Index cols, Total* c,
              Index c_stride);

// c += diag(row_scales) a b diag(col_scales), for float or IntegerPair.
template <class Scalar>
void add_scaled_tile(const double* row_scales, const double* col_scales,
                     const TileFactors<Scalar>& factors, Index rows, Index cols, double* c,
                     Index c_stride);

}  // namespace ridgekit

#include "linalg/tile.hpp"

#include <array>

namespace ridgekit {
namespace {

template <int Rows, int Vectors>
void add_fixed_tile(double scale, const TileFactors& factors, Index cols, double* c,
                    Index c_stride) {
  using namespace simd;
  Vec sums[Rows][Vectors];
  RIDGEKIT_UNROLL
  for (int r = 0; r < Rows; ++r) {
    RIDGEKIT_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      sums[r][v] = Vec{};
      __builtin_prefetch(c + r * c_stride + v * kLanes, 1);
    }
  }
  accumulate_tile(factors, sums);
  const Index rest = cols - (Vectors - 1) * kLanes;
  RIDGEKIT_UNROLL
  for (int r = 0; r < Rows; ++r) {
    RIDGEKIT_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      double* at = c + r * c_stride + v * kLanes;
      if (v < Vectors - 1)
        store(at, fma(splat(scale), sums[r][v], load(at)));
      else
        store_first(at, fma(splat(scale), sums[r][v], load_first(at, rest)), rest);
    }
  }
}

constexpr auto kTiles = []<int... Shape>(std::integer_sequence<int, Shape...>) {
  return std::array{&add_fixed_tile<Shape / kTileVectors + 1, Shape % kTileVectors + 1>...};
}(std::make_integer_sequence<int, kTileRows * kTileVectors>{});

}  // namespace

void add_tile(double scale, const TileFactors& factors, Index rows, Index cols, double* c,
              Index c_stride) {
  kTiles[(rows - 1) * kTileVectors + (cols - 1) / simd::kLanes](scale, factors, cols, c, c_stride);
}

}  // namespace ridgekit

#include "linalg/tile.hpp"

#include <array>

namespace ridgekit {
namespace {

template <int Rows, int Vectors>
void add_fixed_tile(double scale, const TileFactors<>& factors, Index cols, double* c,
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

template <class Scalar>
using TileSums = Scalar[kTileRows][kTileColsOf<Scalar>];

// Narrow sums are converted on their way to c, which they can as well do from memory.
template <class Scalar, int Rows, int Vectors>
void multiply_fixed_tile(const TileFactors<Scalar>& factors, TileSums<Scalar>& out) {
  simd::Register<Scalar> sums[Rows][Vectors];
  RIDGEKIT_UNROLL
  for (int r = 0; r < Rows; ++r) {
    RIDGEKIT_UNROLL
    for (int v = 0; v < Vectors; ++v) sums[r][v] = simd::Register<Scalar>{};
  }
  accumulate_tile(factors, sums);
  RIDGEKIT_UNROLL
  for (int r = 0; r < Rows; ++r) {
    RIDGEKIT_UNROLL
    for (int v = 0; v < Vectors; ++v)
      *reinterpret_cast<simd::Register<Scalar>*>(&out[r][v * kLanesOf<Scalar>]) = sums[r][v];
  }
}

// Summing floats in runs of this many terms, and then the runs, leaves 0.4 of the rounding of one
// long sum.
constexpr Index kFloatRun = 32;

// The first step of a run sets the last one aside between its products, where that costs least.
template <int Rows, int Vectors>
void multiply_in_runs(const TileFactors<float>& factors, TileSums<float>& out) {
  using Register = simd::Register<float>;
  Register sums[Rows][Vectors];
  const auto total = [&](int r, int v) __attribute__((always_inline)) -> Register& {
    return *reinterpret_cast<Register*>(&out[r][v * kLanesOf<float>]);
  };
  RIDGEKIT_UNROLL
  for (int r = 0; r < Rows; ++r) {
    RIDGEKIT_UNROLL
    for (int v = 0; v < Vectors; ++v) total(r, v) = sums[r][v] = Register{};
  }
  TileFactors<float> whole = factors;
  // Each run makes its share of the requests, which would stall in one burst.
  if (whole.n_fetching > 0)
    whole.n_fetching = ceil_div(whole.n_fetching, ceil_div(whole.depth, kFloatRun));
  for (Index l = 0; l < whole.depth; l += kFloatRun) {
    TileFactors<float> run = whole;
    run.a += l * run.a_depth_stride;
    run.b += l * run.b_stride;
    Register row[Vectors];
    RIDGEKIT_UNROLL
    for (int v = 0; v < Vectors; ++v)
      row[v] = simd::load_unconverted<Register>(run.b + v * kLanesOf<float>);
    RIDGEKIT_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Register value = run.a[r * run.a_row_stride] - Register{};
      RIDGEKIT_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        total(r, v) += sums[r][v];
        sums[r][v] = value * row[v];
      }
      asm volatile("" ::: "memory");
    }
    run.a += run.a_depth_stride;
    run.b += run.b_stride;
    run.depth = std::min(kFloatRun, whole.depth - l) - 1;
    accumulate_tile(run, sums);
  }
  RIDGEKIT_UNROLL
  for (int r = 0; r < Rows; ++r) {
    RIDGEKIT_UNROLL
    for (int v = 0; v < Vectors; ++v) total(r, v) += sums[r][v];
  }
}

// The function that `of_shape` gives for a tile of this size.
template <class Scalar, class OfShape>
auto tile_for(Index rows, Index cols, OfShape) {
  static constexpr auto kTiles = []<int... Shape>(std::integer_sequence<int, Shape...>) {
    return std::array{
        OfShape{}.template operator()<Shape / kTileVectors + 1, Shape % kTileVectors + 1>()...};
  }(std::make_integer_sequence<int, kTileRows * kTileVectors>{});
  return kTiles[(rows - 1) * kTileVectors + (cols - 1) / kLanesOf<Scalar>];
}

// Multiplies, and meanwhile requests the part of c that the sums will be added to.
template <class Scalar, class Total>
void multiply_tile(const TileFactors<Scalar>& factors, Index rows, Index cols,
                   TileSums<Scalar>& sums, const Total* c, Index c_stride) {
  for (Index r = 0; r < rows; ++r)
    for (Index j = 0; j < cols; j += Lookahead::kLine / sizeof(Total))
      __builtin_prefetch(c + r * c_stride + j, 1, 2);
  tile_for<Scalar>(rows, cols, []<int Rows, int Vectors>() {
    if constexpr (std::is_same_v<Scalar, float>)
      return &multiply_in_runs<Rows, Vectors>;
    else
      return &multiply_fixed_tile<Scalar, Rows, Vectors>;
  })(factors, sums);
}

}  // namespace

void add_tile(double scale, const TileFactors<>& factors, Index rows, Index cols, double* c,
              Index c_stride) {
  tile_for<double>(rows, cols, []<int Rows, int Vectors>() {
    return &add_fixed_tile<Rows, Vectors>;
  })(scale, factors, cols, c, c_stride);
}

template <class Total>
void add_tile(double scale, const TileFactors<float>& factors, Index rows, Index cols, Total* c,
              Index c_stride) {
  using namespace simd;
  alignas(Vec) TileSums<float> sums;
  multiply_tile(factors, rows, cols, sums, c, c_stride);
  for (Index r = 0; r < rows; ++r, c += c_stride) {
    Index j = 0;
    if constexpr (std::is_same_v<Total, float>) {
      using Floats = Register<float>;
      for (; j + kLanesOf<float> <= cols; j += kLanesOf<float>) {
        const Floats total = fma(float(scale) - Floats{}, load_unconverted<Floats>(&sums[r][j]),
                                 load_unconverted<Floats>(c + j));
        std::memcpy(c + j, &total, sizeof total);
      }
    }
    for (; j + kLanes <= cols; j += kLanes)
      store(c + j, fma(splat(scale), load<float>(&sums[r][j]), load<Total>(c + j)));
    for (; j < cols; ++j) c[j] = static_cast<Total>(c[j] + scale * sums[r][j]);
  }
}
template void add_tile(double, const TileFactors<float>&, Index, Index, float*, Index);
template void add_tile(double, const TileFactors<float>&, Index, Index, double*, Index);

template <class Scalar>
void add_scaled_tile(const double* row_scales, const double* col_scales,
                     const TileFactors<Scalar>& factors, Index rows, Index cols, double* c,
                     Index c_stride) {
  using namespace simd;
  alignas(Vec) TileSums<Scalar> sums;
  multiply_tile(factors, rows, cols, sums, c, c_stride);
  const Index whole = cols / kLanes * kLanes, rest = cols - whole;
  for (Index r = 0; r < rows; ++r, c += c_stride) {
    const Vec row_scale = splat(row_scales[r]);
    for (Index j = 0; j < whole; j += kLanes)
      store(c + j, fma(load<Scalar>(&sums[r][j]) * row_scale, load(col_scales + j), load(c + j)));
    if (rest)
      store_first(c + whole,
                  fma(load<Scalar>(&sums[r][whole]) * row_scale,
                      load_first(col_scales + whole, rest), load_first(c + whole, rest)),
                  rest);
  }
}
template void add_scaled_tile(const double*, const double*, const TileFactors<float>&, Index, Index,
                              double*, Index);
template void add_scaled_tile(const double*, const double*, const TileFactors<IntegerPair>&, Index,
                              Index, double*, Index);

}  // namespace ridgekit

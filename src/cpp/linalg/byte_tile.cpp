#include "linalg/byte_tile.hpp"

namespace ridgekit {

// Each column is stored as u = value - least. Its offsets are `least` and the sum of u.
void pack_bytes(ConstMatrixRef strip, ByteQuad* out) {
  using namespace simd;
  constexpr int kVectors = kByteStrip / kLanes;
  Vec least[kVectors], sums[kVectors] = {};
  RIDGEKIT_UNROLL
  for (int v = 0; v < kVectors; ++v) least[v] = splat(kInfinity);
  for (Index i = 0; i < strip.rows(); ++i) {
    RIDGEKIT_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Vec value = load(strip.data() + i * kByteStrip + v * kLanes);
      least[v] = least[v] < value ? least[v] : value;
      sums[v] += value;
    }
  }
  const auto put = [&](int v, Lanes<ByteQuad> quads) {
    std::memcpy(out + v * kLanes, &quads, sizeof quads);
  };
  for (Index i = 0; i < strip.rows(); i += 4, out += kByteStrip) {
    RIDGEKIT_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      // Less 2^31, to come within the range of the conversion.
      Vec quad = least[v] * -0x01010101 - 0x1p31;
      RIDGEKIT_UNROLL
      for (int r = 0; r < 4; ++r)
        quad = fma(load(strip.data() + (i + r) * kByteStrip + v * kLanes), splat(1 << 8 * r), quad);
      put(v, nearest_integers(quad) ^ 0x80000000);
    }
  }
  for (int v = 0; v < kVectors; ++v) {
    put(v, nearest_integers(least[v]));
    put(kVectors + v, nearest_integers(sums[v] - double(strip.rows()) * least[v]));
  }
}

#if defined(__AVX512F__)
// The instruction takes one side as signed, so it sums u (v - 128) for stored columns u and v. With
// their offsets, the sum of (u + m)(v + n) is that, plus (128 + n) sum(u), plus m sum(v + n).
void add_byte_tile(const TileFactors<ByteQuad>& factors, Index rows, Index cols, double* c,
                   Index c_stride) {
  using namespace simd;
  using Quads = Register<ByteQuad>;
  for (Index r = 0; r < rows; ++r)
    for (Index j = 0; j < cols; j += kLanes) __builtin_prefetch(c + r * c_stride + j, 1, 2);
  for (Index line = 0; line < 2 * factors.n_fetching; ++line) factors.ahead->cursor.fetch();
  const ByteQuad *a = factors.a, *b = factors.b;
  const auto vector_of = [&](Index row, int v) {
    return load_unconverted<Quads>(b + row * kByteStrip + v * kLanesOf<ByteQuad>);
  };
  Quads sums[kTileRows][kTileVectors];
  RIDGEKIT_UNROLL
  for (int v = 0; v < kTileVectors; ++v) {
    const Quads least = vector_of(factors.depth, v),
                total = vector_of(factors.depth + 1, v) + least * ByteQuad(4 * factors.depth);
    const ByteQuad* const offsets = a + factors.depth * kByteStrip;
    RIDGEKIT_UNROLL
    for (int r = 0; r < kTileRows; ++r)
      sums[r][v] = (least + 128) * offsets[kByteStrip + r] + offsets[r] * total;
  }
  for (Index l = 0; l < factors.depth; ++l, a += kByteStrip) {
    Quads row[kTileVectors];
    RIDGEKIT_UNROLL
    for (int v = 0; v < kTileVectors; ++v) row[v] = vector_of(l, v) ^ 0x80808080;
    RIDGEKIT_UNROLL
    for (int r = 0; r < kTileRows; ++r) {
      const Quads value = a[r] - Quads{};
      RIDGEKIT_UNROLL
      for (int v = 0; v < kTileVectors; ++v) {
        Quads sum = sums[r][v];
        asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(value), "v"(row[v]));
        sums[r][v] = sum;
      }
    }
  }
  Quads stored[kTileRows][kTileVectors];
  RIDGEKIT_UNROLL
  for (int r = 0; r < kTileRows; ++r) {
    RIDGEKIT_UNROLL
    for (int v = 0; v < kTileVectors; ++v) stored[r][v] = sums[r][v];
  }
  for (Index r = 0; r < rows; ++r, c += c_stride) {
    const auto* const from = reinterpret_cast<const std::int32_t*>(stored[r]);
    Index j = 0;
    for (; j + kLanes <= cols; j += kLanes)
      store(c + j, load(c + j) + load<std::int32_t>(from + j));
    if (j < cols)
      store_first(c + j, load_first(c + j, cols - j) + load<std::int32_t>(from + j), cols - j);
  }
}
#else
void add_byte_tile(const TileFactors<ByteQuad>&, Index, Index, double*, Index) {
  throw std::logic_error("this instruction set has no products of bytes");
}
#endif

}  // namespace ridgekit

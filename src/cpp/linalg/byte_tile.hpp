// Exact products of bytes, four to a lane. Only AVX-512 with VNNI has them.
#pragma once

#include "linalg/tile.hpp"

namespace ridgekit {

// Four uint8 that follow each other in the depth of a product, the first in the lowest byte.
using ByteQuad = std::uint32_t;
inline constexpr Index kByteStrip = kTileColsOf<ByteQuad>;

inline bool has_byte_products() { return simd::kLanes == 8 && simd::has_pair_products(); }

// A strip is `depth` rows of quads, and then two rows for the offsets of its columns.
inline constexpr Index kOffsetRows = 2;

// From kByteStrip contiguous columns of integers, each with a range of at most 255, in whole quads.
void pack_bytes(ConstMatrixRef strip, ByteQuad* out);

// c += a' b, for up to kTileRows columns of a strip from `a` on, and the first `cols` of strip b.
void add_byte_tile(const TileFactors<ByteQuad>& factors, Index rows, Index cols, double* c,
                   Index c_stride);

}  // namespace ridgekit

// Reading a matrix of short rows, a row for each lane at a time.
#pragma once

#include "runtime/lookahead.hpp"
#include "runtime/simd.hpp"

namespace ridgekit {

inline constexpr Index kLongestShortRow = 512;  // bytes

// Requests as much memory as these rows cover, some way ahead of them. The processor does not see
// one stream in their interleaved loads, and would wait for every line.
RIDGEKIT_INLINE void fetch_short_rows(const char* rows, Index row_stride) {
  constexpr Index kBytesAhead = 8192;
  if (row_stride > kLongestShortRow) return;
  for (Index byte = 0; byte < simd::kLanes * row_stride; byte += Lookahead::kLine)
    __builtin_prefetch(rows + kBytesAhead + byte);
}

}  // namespace ridgekit

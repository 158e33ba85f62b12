#include "linalg/row_operations.hpp"

namespace ridgekit {

void subtract_combination(const double* factors, Index factor_stride, const double* rows,
                          Index row_stride, Index count, Index size, double scale, double* into) {
  using namespace simd;
  constexpr int kMostVectors = 8;
  for (Index first = 0; first < size; first += kMostVectors * kLanes) {
    const Index width = std::min<Index>(kMostVectors * kLanes, size - first);
    with_constant<kMostVectors>(ceil_div(width, kLanes), [&](auto n_vectors) {
      constexpr int kLast = n_vectors - 1;
      const Index rest = width - kLast * kLanes;
      const auto read = [&](const double* row, int v) {
        return v < kLast ? load(row + v * kLanes) : load_first(row + v * kLanes, rest);
      };
      Vec sums[kLast + 1] = {};
      for (Index i = 0; i < count; ++i) {
        const Vec factor = splat(factors[i * factor_stride]);
        RIDGEKIT_UNROLL
        for (int v = 0; v <= kLast; ++v)
          sums[v] = fma(factor, read(rows + i * row_stride + first, v), sums[v]);
      }
      RIDGEKIT_UNROLL
      for (int v = 0; v <= kLast; ++v)
        store_first(into + first + v * kLanes, (read(into + first, v) - sums[v]) * scale,
                    v < kLast ? kLanes : rest);
    });
  }
}

}  // namespace ridgekit

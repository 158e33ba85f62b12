// Vectorised operations on contiguous rows, from which the unblocked factorisations are built.
#pragma once

#include "runtime/simd.hpp"

namespace ridgekit {

inline double dot(const double* a, const double* b, Index size) {
  using namespace simd;
  Vec sums[4] = {};
  Index i = 0;
  for (; i + 4 * kLanes <= size; i += 4 * kLanes) {
    RIDGEKIT_UNROLL
    for (int v = 0; v < 4; ++v)
      sums[v] = fma(load(a + i + v * kLanes), load(b + i + v * kLanes), sums[v]);
  }
  for (; i + kLanes <= size; i += kLanes) sums[0] = fma(load(a + i), load(b + i), sums[0]);
  if (i < size) sums[1] = fma(load_first(a + i, size - i), load_first(b + i, size - i), sums[1]);
  return sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

// into += scale * row
inline void add_scaled(double scale, const double* row, Index size, double* into) {
  using namespace simd;
  const Vec factor = splat(scale);
  Index i = 0;
  for (; i + kLanes <= size; i += kLanes)
    store(into + i, fma(factor, load(row + i), load(into + i)));
  if (const Index rest = size - i)
    store_first(into + i, fma(factor, load_first(row + i, rest), load_first(into + i, rest)), rest);
}

// into = scale * (into - sum over i < count of factors[i * factor_stride] * row i), where row i is
// the `size` values at rows + i * row_stride.
template <class Scalar>
void subtract_combination(const Scalar* factors, Index factor_stride, const Scalar* rows,
                          Index row_stride, Index count, Index size, double scale, Scalar* into);

// The reflection I - tau [1; v][1; v]' that maps [head; tail] to [image; 0]: v = tail_scale * tail.
struct Reflection {
  double tau = 0, tail_scale = 0, image;

  Reflection(double head, double tail_squares) : image(head) {
    // Squares near underflow have lost digits, and would give a map that is not orthogonal.
    if (tail_squares < 1e-295) return;
    image = -std::copysign(std::sqrt(head * head + tail_squares), head);
    tail_scale = 1 / (head - image);
    tau = (image - head) / image;
  }
};

// Reflects `row` by I - tau [1; v][1; v]', where v has size - 1 entries.
inline void reflect(double tau, const double* v, Index size, double* row) {
  const double amount = tau * (row[0] + dot(v, row + 1, size - 1));
  row[0] -= amount;
  add_scaled(-amount, v, size - 1, row + 1);
}

}  // namespace ridgekit

// Products of runs of entries with a block, as in linalg/blocks.hpp.
#pragma once

#include "data/sparse_matrix.hpp"
#include "linalg/block_row.hpp"

namespace ridgekit {

// A few entries of one run, in registers. Their indices are read together, since a load can wait
// for the address of each store before it.
template <int Count>
struct FewEntries {
  RIDGEKIT_INLINE FewEntries(const std::int32_t* indices, const double* entries, Index stride) {
    RIDGEKIT_UNROLL
    for (int e = 0; e < Count; ++e) places[e] = indices[e] * stride, values[e] = entries[e];
  }
  template <class Row>
  RIDGEKIT_INLINE Row gather(const double* block) const {
    Row sum = Row::all(values[0]) * Row::load(block + places[0]);
    RIDGEKIT_UNROLL
    for (int e = 1; e < Count; ++e)
      sum = sum.plus(Row::all(values[e]), Row::load(block + places[e]));
    return sum;
  }
  template <class Row>
  RIDGEKIT_INLINE void scatter(const Row& row, double* block) const {
    RIDGEKIT_UNROLL
    for (int e = 0; e < Count; ++e)
      Row::load(block + places[e]).plus(Row::all(values[e]), row).store(block + places[e]);
  }

  Index places[Count];
  double values[Count];
};

// Consecutive entries, which pick rows of a block of this stride.
struct Run {
  Run(const Compressed& runs, Index run) : Run(runs, runs.starts[run], runs.starts[run + 1]) {}
  Run(const Compressed& runs, Index begin, Index end)
      : indices(runs.indices + begin), values(runs.values + begin), size(end - begin) {}

  // The sum of those rows, each times its entry.
  template <class Row>
  RIDGEKIT_INLINE Row gather(const double* block, Index stride) const {
    Row sum{};
    for_each_few(stride, [&](const auto& few) { sum = sum + few.template gather<Row>(block); });
    return sum;
  }
  // Adds `row` to each of them, times its entry.
  template <class Row>
  RIDGEKIT_INLINE void scatter(const Row row, double* block, Index stride) const {
    for_each_few(stride, [&](const auto& few) { few.scatter(row, block); });
  }

  template <class Visit>
  RIDGEKIT_INLINE void for_each_few(Index stride, const Visit& visit) const {
    Index e = 0;
    for (; e + 4 <= size; e += 4) visit(FewEntries<4>(indices + e, values + e, stride));
    if (size & 2) visit(FewEntries<2>(indices + e, values + e, stride));
    if (size & 1) visit(FewEntries<1>(indices + size - 1, values + size - 1, stride));
  }

  const std::int32_t* indices;
  const double* values;
  Index size;
};

// The Gram matrix of some runs, as an operator that reads each entry once.
class RunGram {
 public:
  // The sum over runs a of factors[run] a a', of this side. Both must outlive this.
  RunGram(const Compressed& runs, const Vector& factors, Index side)
      : runs_(runs), factors_(factors), side_(side) {}

  // A block of zeros for each thread.
  std::vector<Matrix> parts_for(Index width) const;
  // Over the runs, of factor t and of factor t^2.
  struct Sums {
    Vector linear, squares;
  };
  // With t = a'block - level for each run, adds factor a t to the parts.
  Sums add_product(const Matrix& block, const Vector& level, std::vector<Matrix>& parts) const;

 private:
  const Compressed& runs_;
  const Vector& factors_;
  Index side_;
};

}  // namespace ridgekit

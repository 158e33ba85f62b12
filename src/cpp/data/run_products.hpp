// Products of runs of entries with a block, as in linalg/blocks.hpp.
#pragma once

#include "data/sparse_matrix.hpp"
#include "linalg/block_row.hpp"

namespace ridgekit {

// The sum of the rows of a block that a run picks, each times its entry.
template <class Row>
RIDGEKIT_INLINE Row gather_run(const Compressed& runs, Index run, const double* block,
                               Index stride) {
  const std::int32_t* const indices = runs.indices;
  const double* const values = runs.values;
  const auto add = [&](const Row& sum, Index e) {
    return sum.plus(Row::all(values[e]), Row::load(block + indices[e] * stride));
  };
  Row even{}, odd{};
  Index e = runs.starts[run];
  const Index end = runs.starts[run + 1];
  for (; e + 1 < end; e += 2) even = add(even, e), odd = add(odd, e + 1);
  return (e < end ? add(even, e) : even) + odd;
}

// Adds `row` to each of those rows, times its entry.
template <class Row>
RIDGEKIT_INLINE void scatter_run(const Compressed& runs, Index run, const Row row, double* block,
                                 Index stride) {
  const std::int32_t* const indices = runs.indices;
  const double* const values = runs.values;
#pragma GCC unroll 2
  for (Index e = runs.starts[run], end = runs.starts[run + 1]; e < end; ++e) {
    double* const at = block + indices[e] * stride;
    Row::load(at).plus(Row::all(values[e]), row).store(at);
  }
}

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

#include "data/run_products.hpp"

#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {

std::vector<Matrix> RunGram::parts_for(Index width) const {
  // Adding a thread's part to the others must stay a small share of the work.
  const Index n_parts = std::min(threads_for(2 * (kEntryCost + 2 * width) * runs_.size()),
                                 1 + runs_.size() / (3 * side_));
  std::vector<Matrix> parts(n_parts);
  for (Matrix& part : parts) part = zeros(side_, width);
  return parts;
}

RunGram::Sums RunGram::add_product(const Matrix& block, const Vector& level,
                                   std::vector<Matrix>& parts) const {
  constexpr Index kPanel = kMostRowVectors * simd::kLanes;
  const Index width = block.cols();
  Matrix linear(std::ssize(parts), width), squares(std::ssize(parts), width);
  runs_.for_even_ranges(std::ssize(parts), [&](Index part, Index begin, Index end) {
    for (Index first = 0; first < width; first += kPanel) {
      with_block_row(std::min(kPanel, width - first), [&]<class Row>(Row sum) {
        Row sum_of_squares = sum;
        const Index stride = Row::kWidth == 1 ? 1 : width;
        const double* const from = block.data() + first;
        double* const into = parts[part].data() + first;
        const Row own_level = Row::load(&level[first]);
        for (Index run = begin; run < end; ++run) {
          if (run % 4096 == 4095) check_interrupt();
          if (factors_[run] == 0) continue;
          const Row along = gather_run<Row>(runs_, run, from, stride) - own_level,
                    weighted = Row::all(factors_[run]) * along;
          sum = sum + weighted;
          sum_of_squares = sum_of_squares.plus(along, weighted);
          scatter_run(runs_, run, weighted, into, stride);
        }
        sum.store(&linear(part, first));
        sum_of_squares.store(&squares(part, first));
      });
    }
  });
  return {column_sums(linear), column_sums(squares)};
}

}  // namespace ridgekit

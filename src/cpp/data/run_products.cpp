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
  static constexpr int kLongestInRegisters = 6;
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
        const double* const factors = factors_.data();
        const auto weigh = [&](Index run, const Row& gathered) {
          const Row along = gathered - own_level, weighted = Row::all(factors[run]) * along;
          sum = sum + weighted;
          sum_of_squares = sum_of_squares.plus(along, weighted);
          return weighted;
        };
        for (Index run = begin; run < end; ++run) {
          if (run % 4096 == 4095) check_interrupt();
          const Run entries(runs_, run);
          if (factors[run] == 0 || entries.size == 0) {
            if (factors[run] != 0) weigh(run, Row{});
          } else if (Row::kWidth == 1 && entries.size <= kLongestInRegisters) {
            simd::with_constant<Row::kWidth == 1 ? kLongestInRegisters : 1>(
                entries.size, [&](auto count) {
                  const FewEntries<count> few(entries.indices, entries.values, stride);
                  few.scatter(weigh(run, few.template gather<Row>(from)), into);
                });
          } else {
            entries.scatter(weigh(run, entries.gather<Row>(from, stride)), into, stride);
          }
        }
        sum.store(&linear(part, first));
        sum_of_squares.store(&squares(part, first));
      });
    }
  });
  return {column_sums(linear), column_sums(squares)};
}

}  // namespace ridgekit

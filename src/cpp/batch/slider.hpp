// Sums over sliding windows at a cost that does not grow with them, and with no subtraction.
#pragma once

#include "batch/windows.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {

// A window is the rows before its pivot, summed backwards, and those from it on, summed forwards.
// Backward sums are kept only at the edges of blocks and within the current block, which bounds
// both memory and rounding. `Kind` says what a sum is:
//   Sum empty() const;  void clear(Sum&);  void merge(Sum& into, const Sum&);
//   void read(rows, Matrix& block);  void add_row(const Sum& from, const double* row, Sum& into);
//   Index row_width();  void set_pivot(row);
//  void finish(const Window&, const Sum& before, const Sum& after);
template <class Kind>
class Slider {
 public:
  Slider(Kind& kind, std::span<const Index> rows, Index doubles_per_sum)
      : kind_(kind),
        rows_(rows),
        size_(doubles_per_sum),
        step_(std::clamp<Index>(100'000 / size_, 16, 128)),
        stack_(step_, kind.empty()),
        edges_(1, kind.empty()),
        done_(kind.empty()),
        running_(done_),
        block_sum_(done_) {}

  void run(std::span<const Window> windows) {
    for (size_t first = 0, end; first < windows.size(); first = end) {
      for (end = first + 1; end < windows.size() && windows[end].pivot == windows[first].pivot;)
        ++end;
      if (windows[first].pivot >= 0)
        run_shared_pivot(windows.subspan(first, end - first));
      else
        for (size_t i = first; i < end; ++i) kind_.finish(windows[i], edges_[0], edges_[0]);
    }
  }

 private:
  using Sum = typename Kind::Sum;

  void read(Index begin, Index end, Matrix& block) {
    if ((unchecked_ += (end - begin) * size_) > 100'000) {
      check_interrupt();
      unchecked_ = 0;
    }
    block.resize(step_, kind_.row_width());
    kind_.read(rows_.subspan(begin, end - begin), block);
  }

  void add_whole_block(const Matrix& block, Sum& into) {
    kind_.clear(block_sum_);
    for (Index i = 0; i < step_; ++i) kind_.add_row(block_sum_, block.row(i).data(), block_sum_);
    kind_.merge(into, block_sum_);
  }

  void run_shared_pivot(std::span<const Window> windows) {
    const Index pivot = windows[0].pivot, oldest = windows[0].begin,
                n_blocks = ceil_div(pivot - oldest, step_);
    kind_.set_pivot(rows_[pivot]);
    if (n_blocks > std::ssize(edges_)) {
      require_memory(double(n_blocks) * size_, "the sums of one window",
                     "use a shorter window or fewer features");
      edges_.resize(n_blocks, done_);
    }
    for (Index b = 1; b < n_blocks; ++b) {
      read(pivot - b * step_, pivot - (b - 1) * step_, before_);
      edges_[b] = edges_[b - 1];
      add_whole_block(before_, edges_[b]);
    }
    kind_.clear(done_);
    Index stack_start = kNone, block_start = pivot - step_, reached = pivot;
    for (const Window& window : windows) {
      // The sum from row pivot - 1 - depth on is stack_[depth - stack_start].
      const Index depth = pivot - 1 - window.begin;
      if (depth >= 0 && depth < stack_start) {
        stack_start = depth / step_ * step_;
        read(window.begin, pivot - stack_start, before_);
        for (Index i = 0, last = depth - stack_start; i <= last; ++i)
          kind_.add_row(i ? stack_[i - 1] : edges_[stack_start / step_],
                        before_.row(last - i).data(), stack_[i]);
      }
      while (window.end > block_start + step_) {
        if (block_start >= pivot) add_whole_block(after_, done_);
        reached = block_start += step_;
        read(reached, std::min(reached + step_, windows.back().end), after_);
      }
      for (; reached < window.end; ++reached)
        kind_.add_row(reached == block_start ? done_ : running_,
                      after_.row(reached - block_start).data(), running_);
      kind_.finish(window, depth >= 0 ? stack_[depth - stack_start] : edges_[0], running_);
    }
  }

  static constexpr Index kNone = std::numeric_limits<Index>::max();

  Kind& kind_;
  std::span<const Index> rows_;
  Index size_, step_, unchecked_ = 0;
  std::vector<Sum> stack_, edges_;  // edges_[b] is the sum of the b blocks before the pivot
  Sum done_, running_, block_sum_;
  Matrix before_, after_;
};

}  // namespace ridgekit

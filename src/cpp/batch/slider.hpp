// Sums over sliding windows at a cost that does not grow with them, and with no subtraction.
#pragma once

#include "batch/series_rows.hpp"
#include "runtime/memory.hpp"

namespace ridgekit {

// Two-stack aggregation: a window is the rows before its pivot, summed backwards, and those from it
// on, summed forwards. Both go by blocks, which bounds memory and rounding. `Kind` says what a sum
// is, and `into` may be any of the other arguments:
//   Sum empty() const;  void clear(Sum&);  Index size() const, in doubles;
//   void append(const Sum& earlier, const Row&, Sum& into);
//   void prepend(const Row&, const Sum& later, Sum& into);
//   void join(const Sum& earlier, const Sum& later, Sum& into);
//   void finish(const Window&, const Sum& earlier, const Sum& later);
template <class Kind>
class Slider {
 public:
  // Both must outlive this.
  Slider(Kind& kind, SeriesRows& rows)
      : kind_(kind),
        rows_(rows),
        step_(std::clamp<Index>(kStackDoubles / kind.size(), 16, 256)),
        edges_(1, kind.empty()),
        done_(edges_[0]),
        running_(done_),
        spare_(done_) {}

  // The windows of all calls must come in the order of their places. Any may be left out.
  void run(std::span<const Window> windows) {
    for (const Window& window : windows) {
      if (window.pivot != pivot_) start(window);
      for (; reached_ < window.end; ++reached_) {
        if (reached_ == block_end_) close_block();
        kind_.append(running_, rows_[reached_], running_);
      }
      // The sum from place pivot - 1 - depth to the end of `done_` is stack_[depth - stack_start_].
      const Index depth = pivot_ - 1 - window.begin;
      if (depth < 0) {
        kind_.finish(window, done_, running_);
        continue;
      }
      if (depth < stack_start_) fill_stack(depth);
      kind_.finish(window, stack_[depth - stack_start_], running_);
    }
  }

 private:
  using Sum = typename Kind::Sum;

  // The stack stays in the second cache. Forward blocks are long, since each outdates the stack.
  static constexpr Index kStackDoubles = 100'000, kForwardRows = 2048;
  static constexpr Index kNone = std::numeric_limits<Index>::max();

  void start(const Window& window) {
    reached_ = pivot_ = window.pivot;
    block_end_ = pivot_ + kForwardRows;
    stack_start_ = kNone;
    kind_.clear(done_);
    kind_.clear(running_);
    const Index n_blocks = ceil_div(pivot_ - window.begin, step_);
    if (n_blocks > std::ssize(edges_)) {
      require_memory(double(n_blocks) * kind_.size(), "the sums of one window",
                     "use a shorter window or fewer features");
      edges_.resize(n_blocks, done_);
    }
    for (Index b = 1, place = pivot_; b < n_blocks; ++b) {
      kind_.clear(spare_);
      while (place > pivot_ - b * step_) kind_.prepend(rows_[--place], spare_, spare_);
      kind_.join(spare_, edges_[b - 1], edges_[b]);
    }
  }

  void close_block() {
    kind_.join(done_, running_, done_);
    kind_.clear(running_);
    block_end_ += kForwardRows;
    stack_start_ = kNone;
  }

  void fill_stack(Index depth) {
    stack_start_ = depth / step_ * step_;
    const Index count = depth - stack_start_ + 1;
    if (count > std::ssize(stack_)) stack_.resize(count, done_);
    kind_.join(edges_[stack_start_ / step_], done_, spare_);
    for (Index i = 0; i < count; ++i)
      kind_.prepend(rows_[pivot_ - 1 - stack_start_ - i], i ? stack_[i - 1] : spare_, stack_[i]);
  }

  Kind& kind_;
  SeriesRows& rows_;
  const Index step_;
  Index pivot_ = -1, reached_ = 0, block_end_ = 0, stack_start_ = 0;
  std::vector<Sum> stack_, edges_;  // edges_[b] is the sum of the b blocks before the pivot
  Sum done_, running_, spare_;      // the whole blocks from the pivot on, and the rest
};

}  // namespace ridgekit

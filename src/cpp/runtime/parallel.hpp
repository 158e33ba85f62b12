// The one parallel loop, and stopping a long call.
#pragma once

#include "runtime/function_ref.hpp"
#include "runtime/matrix.hpp"

namespace ridgekit {

int thread_limit();
void set_thread_limit(int n_threads);

// Sets the multiply-adds that make one more thread worthwhile, and returns the previous value.
double set_work_per_thread(double work);

// How many threads `work` multiply-adds should be split between: 1 inside a parallel loop.
// It depends on nothing else that varies between calls, so sums split by it repeat bit for bit.
Index threads_for(double work);

// Runs task(0) ... task(n_tasks - 1) on up to `n_threads` threads, the caller among them. The first
// exception stops the others and is rethrown. Safe from several threads and after fork.
void parallel_for(Index n_tasks, Index n_threads, FunctionRef<void(Index)> task);

// Cuts [0, size) into `n_parts` ranges that begin at multiples of `step`, and runs
// body(part, begin, end) for each, on a thread of its own. A range may be empty.
void parallel_ranges(Index size, Index step, Index n_parts,
                     FunctionRef<void(Index, Index, Index)> body);

// Runs body(first, count) for consecutive blocks of `step` in [0, size), and allows interrupts.
void parallel_blocks(Index size, Index step, Index n_threads, FunctionRef<void(Index, Index)> body);

// As parallel_ranges, for a body(begin, end, sum) that adds to `sum`. The first part's is `total`,
// to which the others' are then added in order.
void parallel_sum(Index size, Index step, Index n_parts, MatrixRef total,
                  FunctionRef<void(Index, Index, MatrixRef)> body);

// Whether this thread is running a task of a parallel loop, or is within a SerialScope.
bool is_serial();

// While one lives, this thread's parallel loops run serially.
class SerialScope {
 public:
  SerialScope();
  ~SerialScope();
  SerialScope(const SerialScope&) = delete;

 private:
  bool was_serial_;
};

// While one lives, threads_for() on this thread depends on the work alone, so that results are the
// same at any thread limit.
class FixedSplitScope {
 public:
  FixedSplitScope();
  ~FixedSplitScope();
  FixedSplitScope(const FixedSplitScope&) = delete;
};

// While one lives, check_interrupt() on this thread calls `poll`, which may throw, every 50 ms.
class InterruptScope {
 public:
  explicit InterruptScope(void (*poll)());
  ~InterruptScope();
  InterruptScope(const InterruptScope&) = delete;

 private:
  void (*outer_)();
};

// Throws if the call should stop. Long loops call it every few milliseconds at least.
void check_interrupt();

}  // namespace ridgekit

#include "runtime/parallel.hpp"

#include <pthread.h>

#include <atomic>
#include <bit>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>

#include "runtime/control_group.hpp"

#include "runtime/memory.hpp"

namespace ridgekit {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

// Bridges the gaps between the loops of one fit, and leaves the cores alone soon after it.
constexpr auto kSpinTime = 200us;
constexpr auto kPollPeriod = 50ms;

std::atomic<int> the_thread_limit{default_thread_limit()};
std::atomic<double> work_per_thread{4e5};

struct Job;
struct ThreadState {
  Job* job = nullptr;
  bool serial = false, has_fixed_split = false;
  void (*poll)() = nullptr;
  Clock::time_point next_poll{};
};
thread_local ThreadState this_thread;

struct Cancelled : std::exception {};

struct Job {
  FunctionRef<void(Index)> task;
  Index n_tasks;
  std::atomic<Index> free_seats;
  std::atomic<Index> next_task{0};
  std::atomic<bool> failed{false};
  std::exception_ptr error{};

  void guard(FunctionRef<void()> body) {
    try {
      body();
    } catch (const std::exception&) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
  }

  void work() {
    const SerialScope serial;
    this_thread.job = this;
    guard([&] {
      for (Index i; !failed && (i = next_task++) < n_tasks;) task(i);
    });
    this_thread.job = nullptr;
  }
};

bool spin_until(FunctionRef<bool()> ready) {
  const auto deadline = Clock::now() + kSpinTime;
  for (int turn = 1; !ready(); ++turn) {
    if (turn % 64 != 0) continue;
    if (Clock::now() > deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

class Pool {
 public:
  // A caller that finds the workers taken does the same tasks alone.
  void run(Job& job) {
    if (taken_.exchange(true)) return job.work();
    start_workers(job.free_seats);
    job_ = &job;
    {
      const std::lock_guard lock(mutex_);
      ++generation_;
    }
    posted_.notify_all();
    job.work();
    job_ = nullptr;
    const auto finished = [&] { return n_working_ == 0; };
    for (bool done = spin_until(finished); !done;) {
      job.guard([] { check_interrupt(); });
      std::unique_lock lock(mutex_);
      done = left_.wait_for(lock, kPollPeriod, finished);
    }
    taken_ = false;
  }

 private:
  void start_workers(Index n_wanted) {
    try {
      for (; n_workers_ < n_wanted; ++n_workers_) std::thread([this] { serve(); }).detach();
    } catch (const std::system_error&) {
      // At a limit on threads, those that exist share the tasks.
    }
  }

  void serve() {
    for (unsigned seen = 0;;) {
      const auto is_posted = [&] { return generation_ != seen; };
      if (!spin_until(is_posted)) {
        std::unique_lock lock(mutex_);
        posted_.wait(lock, is_posted);
      }
      seen = generation_;
      ++n_working_;
      if (Job* job = job_; job && job->free_seats-- > 0) job->work();
      if (--n_working_ == 0) {
        const std::lock_guard lock(mutex_);
        left_.notify_one();
      }
    }
  }

  std::mutex mutex_;
  std::condition_variable posted_, left_;
  std::atomic<bool> taken_{false};
  std::atomic<Job*> job_{nullptr};
  std::atomic<unsigned> generation_{0};
  std::atomic<int> n_working_{0};
  Index n_workers_ = 0;
};

// Never destroyed: workers outlive static destructors, and a forked child inherits none of them.
Pool* pool = [] {
  pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
  return new Pool;
}();

}  // namespace

int thread_limit() { return the_thread_limit; }
void set_thread_limit(int n_threads) { the_thread_limit = std::max(n_threads, 1); }
double set_work_per_thread(double work) { return work_per_thread.exchange(work); }

Index threads_for(double work) {
  constexpr double kMostFixedParts = 16;
  const double worthwhile = work / work_per_thread;
  if (worthwhile < 2 || this_thread.serial) return 1;
  if (this_thread.has_fixed_split)
    return std::bit_floor(static_cast<size_t>(std::clamp(worthwhile / 64, 2.0, kMostFixedParts)));
  return static_cast<Index>(std::min<double>(worthwhile, thread_limit()));
}

void parallel_for(Index n_tasks, Index n_threads, FunctionRef<void(Index)> task) {
  if (n_tasks <= 1 || n_threads <= 1 || this_thread.serial) {
    for (Index i = 0; i < n_tasks; ++i) task(i);
    return;
  }
  Job job{task, n_tasks, std::min<Index>({n_threads, n_tasks, thread_limit()}) - 1};
  pool->run(job);
  if (job.error) std::rethrow_exception(job.error);
}

void parallel_ranges(Index size, Index step, Index n_parts,
                     FunctionRef<void(Index, Index, Index)> body) {
  if (n_parts == 1) return body(0, 0, size);
  const auto edge = [&](Index part) {
    return std::min(size, ceil_div(size, step) * part / n_parts * step);
  };
  parallel_for(n_parts, n_parts, [&](Index part) { body(part, edge(part), edge(part + 1)); });
}

void parallel_blocks(Index size, Index step, Index n_threads,
                     FunctionRef<void(Index, Index)> body) {
  parallel_for(ceil_div(size, step), n_threads, [&](Index block) {
    check_interrupt();
    body(block * step, std::min(step, size - block * step));
  });
}

void parallel_sum(Index size, Index step, Index n_parts, MatrixRef total,
                  FunctionRef<void(Index, Index, MatrixRef)> body) {
  std::vector<Matrix> others(n_parts - 1);
  parallel_ranges(size, step, n_parts, [&](Index part, Index begin, Index end) {
    body(begin, end,
         part ? MatrixRef(others[part - 1] = zeros(total.rows(), total.cols())) : total);
  });
  for (const Matrix& other : others) total += other;
}

bool is_serial() { return this_thread.serial; }

SerialScope::SerialScope() : was_serial_(std::exchange(this_thread.serial, true)) {}
SerialScope::~SerialScope() { this_thread.serial = was_serial_; }

FixedSplitScope::FixedSplitScope() { this_thread.has_fixed_split = true; }
FixedSplitScope::~FixedSplitScope() { this_thread.has_fixed_split = false; }

InterruptScope::InterruptScope(void (*poll)()) : outer_(std::exchange(this_thread.poll, poll)) {
  this_thread.next_poll = {};
}
InterruptScope::~InterruptScope() { this_thread.poll = outer_; }

void check_interrupt() {
  ThreadState& state = this_thread;
  if (state.job && state.job->failed) throw Cancelled();
  if (!state.poll) return;
  const auto now = Clock::now();
  if (now < state.next_poll) return;
  // The first check only starts the clock, so that short calls never poll.
  if (std::exchange(state.next_poll, now + kPollPeriod) != Clock::time_point{}) state.poll();
}

}  // namespace ridgekit

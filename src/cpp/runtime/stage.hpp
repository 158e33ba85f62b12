// How far a long call has come, for a progress bar.
#pragma once

#include <atomic>
#include <string_view>

#include "runtime/parallel.hpp"

namespace ridgekit {

// A named part of a call, for as long as this lives. A thread's outermost stage is the one shown.
// Where it divides its work among inner stages of the same name, they fill in its steps.
class Stage {
 public:
  Stage(const char* name, double total) : name_(name), total_(total), outer_(innermost_) {
    if (outer_) outer_->inner_ = this;
    innermost_ = this;
  }
  ~Stage() {
    if (outer_) outer_->inner_ = nullptr;
    innermost_ = outer_;
  }
  Stage(const Stage&) = delete;

  static const Stage* outermost() {
    const Stage* stage = innermost_;
    while (stage && stage->outer_) stage = stage->outer_;
    return stage;
  }

  // Any thread may call it.
  void advance(Index amount = 1) { done_.fetch_add(amount, std::memory_order_relaxed); }

  std::string_view name() const { return name_; }
  double share_done() const {
    return (done_ + (inner_ && inner_->name() == name() ? inner_->share_done() : 0)) / total_;
  }

 private:
  static inline thread_local Stage* innermost_ = nullptr;
  const char* name_;
  double total_;
  Stage *outer_, *inner_ = nullptr;
  std::atomic<Index> done_{0};
};

// parallel_for() as a stage.
inline void parallel_stage(const char* name, Index n_tasks, Index n_threads,
                           FunctionRef<void(Index)> task) {
  Stage stage(name, n_tasks);
  parallel_for(n_tasks, n_threads, [&](Index i) {
    task(i);
    stage.advance();
  });
}

}  // namespace ridgekit

// Memory that will be read soon, requested a cache line at a time from inside arithmetic loops.
#pragma once

#include "runtime/matrix.hpp"

namespace ridgekit {

// A core has only a few requests in flight, so a burst of them stalls as a read would.
class Lookahead {
 public:
  static constexpr Index kLine = 64;

  struct Run {
    const char *begin, *end;
  };

  struct Pace {
    explicit Pace(double bytes_per_step) : bytes(static_cast<Index>(bytes_per_step + 0.9)) {}
    Index bytes;
  };

  // Small enough for a loop to keep a copy in registers.
  struct Cursor {
    inline __attribute__((always_inline)) void fetch() {
      if (at >= end) [[unlikely]] {
        if (next == last) return;
        at = next->begin;
        end = next++->end;
      }
      __builtin_prefetch(at, 0, 2);
      at += kLine;
    }

    // For a loop whose steps should each fetch a fraction of a line, or more than one.
    inline __attribute__((always_inline)) void fetch(Pace pace) {
      for (owed += pace.bytes; owed > 0; owed -= kLine) fetch();
    }

    Index owed = 0;
    const char *at = nullptr, *end = nullptr;
    const Run *next = nullptr, *last = nullptr;
  };

  void clear() {
    runs_.clear();
    cursor = {};
    n_lines = 0;
  }

  void add(const char* begin, Index n_bytes) {
    runs_.push_back({begin, begin + n_bytes});
    n_lines += ceil_div(n_bytes, kLine);
    cursor.next = runs_.data();
    cursor.last = runs_.data() + runs_.size();
  }

  Cursor cursor;
  Index n_lines = 0;

 private:
  std::vector<Run> runs_;
};

}  // namespace ridgekit

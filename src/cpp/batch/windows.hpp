// Which rows each rolling fit uses.
#pragma once

#include <cstdint>
#include "batch/grouping.hpp"
#include "data/data.hpp"
#include "runtime/function_ref.hpp"

namespace ridgekit {

// Fit i uses the rows j <= i of its group whose key exceeds its own less the span.
struct WindowRule {
  // With neither, a row's key is its place in its group.
  const std::int64_t* whole_times = nullptr;
  const double* real_times = nullptr;
  std::uint64_t whole_span = 0;
  double real_span = 0;
};

// Marks each row whose time equals that of the row before it in its group.
void mark_ties(const Grouping& grouping, const WindowRule& rule, bool* is_tied);

// A range of Windows::rows. Successive windows share the row `pivot` for as long as they can.
struct Window {
  Index problem, begin, pivot, end;
};

struct Windows {
  // Has a window for each row i with is_wanted(i, number of usable rows). Throws BadInput if the
  // times of a group fall.
  Windows(const Grouping& grouping, const WindowRule& rule, const std::vector<char>& is_usable,
          FunctionRef<bool(Index, Index)> is_wanted);

  Indices rows;  // the usable ones, group by group
  std::vector<Window> windows;
};

// Whether each row has a positive weight on an observed target. Throws BadInput for a bad value.
std::vector<char> usable_rows(const Data& data);

}  // namespace ridgekit

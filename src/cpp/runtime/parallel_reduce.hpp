#pragma once

#include <optional>
#include <vector>

#include "runtime/parallel.hpp"

namespace ridgekit {

// As parallel_sum, for any kind of result: body(begin, end) returns that of a part, and
// merge(first, other) takes in the others in order.
template <class Body, class Merge>
auto parallel_reduce(Index size, Index step, Index n_parts, const Body& body, const Merge& merge) {
  std::vector<std::optional<decltype(body(size, size))>> parts(n_parts);
  parallel_ranges(size, step, n_parts, [&](Index part, Index begin, Index end) {
    parts[part].emplace(body(begin, end));
  });
  for (Index part = 1; part < n_parts; ++part) merge(*parts[0], *parts[part]);
  return std::move(*parts[0]);
}

}  // namespace ridgekit

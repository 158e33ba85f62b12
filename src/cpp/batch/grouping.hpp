// From a label on each row to the rows of each label.
#pragma once

#include "runtime/matrix.hpp"

namespace ridgekit {

// Numbers `n_rows` keys of `key_bytes` each in order of first appearance, into `codes`. Returns the
// row where each first appears.
Indices number_keys(const char* keys, Index n_rows, Index key_bytes, Index* codes);

// Group g has rows[starts[g]] up to rows[starts[g + 1]], in their original order.
struct Grouping {
  // A row with code c belongs to group groups[c].
  Grouping(std::span<const Index> codes, std::span<const Index> groups);

  Index size() const { return std::ssize(starts) - 1; }
  std::span<const Index> operator[](Index g) const {
    return {rows.get() + starts[g], rows.get() + starts[g + 1]};
  }

  std::unique_ptr<Index[]> rows;
  Indices starts;
};

// For each row, the last row of its group at the time that lies `lag` distinct times earlier, or
// -1. A lag of 0 gives the row itself. `is_tied` marks the rows that share their predecessor's
// time, and may be null.
Indices lagged_rows(const Grouping& grouping, const bool* is_tied, Index lag);

}  // namespace ridgekit

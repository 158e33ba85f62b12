// The moments of several small problems at once, one in each SIMD lane.
#pragma once

#include "batch/lane_rows.hpp"

namespace ridgekit {

// Where sums lie, for z = [1, x - origin, y - origin]. Row i <= p holds the weighted sums of
// z[i] z[j] for j >= i. The next holds the number of rows, then from p + 1 the targets' squares.
// The last holds the origin. Without an intercept, row 0 holds only the total weight.
struct SumsLayout {
  SumsLayout(Index n_features, Index n_targets)
      : p(n_features), k(n_targets), width(1 + p + k), stride(1 + simd::padded(p + k)) {}

  Index squares_row() const { return p + 1; }
  Index origin_row() const { return p + 2; }
  Index size() const { return (p + 3) * stride; }

  Index p, k, width, stride;
};

// Takes rows a chunk at a time. A lane that meets a value which is not allowed ends with NaN sums.
template <class Number>
class LaneSums {
 public:
  LaneSums(const SumsLayout& layout, bool centre);

  void clear();
  // It may change the chunk's rows.
  void add(LaneChunk& chunk);

  const SumsLayout layout;
  std::vector<Number> sums;

 private:
  struct Tile {
    Index row, col, shape;
    double share;  // of the work
  };

  void find_origin(const LaneChunk& chunk);
  // The rows about the origin.
  const Number* move_to_origin(LaneChunk& chunk);

  Number zero_{};
  bool centre_;
  std::vector<Tile> tiles_;
  std::vector<Number> exact_rows_;
};

}  // namespace ridgekit

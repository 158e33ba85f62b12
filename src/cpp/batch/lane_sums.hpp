// The moments of several small problems at once, one in each SIMD lane.
#pragma once

#include "runtime/array_view.hpp"
#include "runtime/simd.hpp"

namespace ridgekit {

using LaneVector = std::vector<simd::Vec>;

inline double* doubles_of(simd::Vec* lanes) { return reinterpret_cast<double*>(lanes); }

// Where sums lie, for z = [1, x - origin, y - origin]. Row i <= p holds the weighted sums of
// z[i] z[j] for j >= i. The next holds the number of rows, then from p + 1 the targets' squares.
// The last holds the origin. Without an intercept, row 0 holds only the total weight.
struct SumsLayout {
  SumsLayout(Index n_features, Index n_targets)
      : p(n_features), k(n_targets), width(1 + p + k), stride(simd::padded(width)) {}

  Index squares_row() const { return p + 1; }
  Index origin_row() const { return p + 2; }
  Index size() const { return (p + 3) * stride; }

  Index p, k, width, stride;
};

// Takes rows a chunk at a time. A lane that meets a value which is not allowed, or a row with only
// some of its targets, ends with NaN sums.
class LaneSums {
 public:
  LaneSums(const SumsLayout& layout, bool centre, bool omit_nan);

  void clear();
  // Adds the first `count` rows.
  void add_rows(Index count, bool is_weighted);

  const SumsLayout layout;
  const Index chunk_rows;
  LaneVector rows;  // [1, x, y] for each; the ones are set already
  LaneVector weights, sums;
  // The memory of `n_upcoming` later rows. Whoever fills `rows` fetches `reading_share` of it, in
  // proportion to the time that takes, and add_rows() the rest.
  Lookahead upcoming;
  Index n_upcoming = 1;
  const double reading_share;

 private:
  struct Tile {
    Index row, col, shape;
    double share;  // of the work
  };

  void drop_missing(Index count);
  void move_to_origin(Index count);

  bool centre_, omit_nan_;
  std::vector<Tile> tiles_;
};

}  // namespace ridgekit

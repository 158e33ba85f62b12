// The rows of several small problems at once, one problem in each SIMD lane.
#pragma once

#include "batch/lane_numbers.hpp"
#include "runtime/array_view.hpp"
#include "runtime/function_ref.hpp"

namespace ridgekit {

// A few rows of each lane.
class LaneChunk {
 public:
  // By default with as many rows as stay in the first cache.
  LaneChunk(Index n_features, Index n_targets, bool omit_nan, Index n_rows = 0);

  // Before the first rows of new problems.
  void forget_gaps();
  // After `rows`, and `weights` if there are any, have been filled. A row that lacks a feature or
  // all its targets gets the weight zero, and other missing targets become zero and are noted. A
  // value that is not allowed stays.
  void prepare(Index n_rows, bool is_weighted);

  const Index p, k, width, capacity;
  Index count = 0;
  LaneVector rows;  // [1, x, y] for each; the ones are set already
  LaneVector weights;
  LaneVector spare;           // for whoever fills them
  std::vector<char> has_gap;  // for each target, in any lane
  LaneMask lanes_with_gaps{};
  // The memory of `n_upcoming` later rows. Whoever fills `rows`, sums them or solves fetches a
  // share of it, in proportion to the time that takes.
  Lookahead upcoming;
  Index n_upcoming = 1;
  const double reading_share, summing_share;

 private:
  void drop_missing();

  bool omit_nan_;
};

// The rows of the lanes' problems once more, in order, with rows of weight zero as filling.
class LaneRows {
 public:
  virtual Index n_rows() const = 0;
  virtual void for_each_chunk(FunctionRef<void(const LaneChunk&)> use) = 0;

 protected:
  ~LaneRows() = default;
};

}  // namespace ridgekit

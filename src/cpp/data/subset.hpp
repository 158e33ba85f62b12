// Some of the rows or targets of the data, for folds, groups and windows.
#pragma once

#include "data/data.hpp"

namespace ridgekit {

// Some rows or columns of a matrix, which may repeat. The matrix and the picks must outlive it.
struct Picked {
  ArrayView view;
  std::unique_ptr<LazyMatrix> owned{};
};

Picked pick_rows(const ArrayView& array, std::span<const Index> rows);
Picked pick_columns(const ArrayView& array, std::span<const Index> columns);

// Some consecutive targets, in place. They must share their weights.
inline Data with_targets(Data data, Index first, Index count) {
  data.y = data.y.block(0, first, data.y.rows, count);
  if (data.weights.cols > 1) data.weights = data.weights.column(first);
  return data;
}

class Subset {
 public:
  // Reads dense X, Y and the weights in place, so they and `rows` must outlive this. Rows may
  // repeat. Errors in reading it give positions within the subset.
  static Subset of_rows(const Data& data, std::span<const Index> rows);
  // Targets that share their weights, and no noise per row.
  static Subset of_targets(const Data& data, const Indices& targets);

  Data data;

 private:
  ArrayView pick(const ArrayView& array, std::span<const Index> rows);

  std::vector<std::unique_ptr<LazyMatrix>> picked_;
  Matrix copied_;
};

}  // namespace ridgekit

// The arguments that have a row per sample, as views of the caller's arrays.
#pragma once

#include "runtime/array_view.hpp"

namespace ridgekit {

// An (n, k, k) array.
struct MatrixStack {
  ArrayView top_rows;  // n x k
  Index row_step = 0;  // in bytes, between the rows of one matrix

  bool empty() const { return top_rows.empty(); }
  // Row `row` of every matrix.
  ArrayView rows_at(Index row) const {
    ArrayView view = top_rows;
    view.data += row * row_step;
    return view;
  }
  ArrayView matrix(Index i) const {
    ArrayView view = top_rows.middle_rows(i, top_rows.cols);
    view.row_stride = row_step;
    return view;
  }
};

struct Data {
  ArrayView x, y;
  ArrayView weights{};  // empty, n x 1, or n x k
  MatrixStack noise{};  // empty unless each row has its own
  bool omit_nan = false;
  // Null, or what an intercept has let the caller take out of X. Rank is judged with it put back.
  const Vector* x_origin = nullptr;

  Index n_samples() const { return x.rows; }
  Index n_features() const { return x.cols; }
  Index n_targets() const { return y.cols; }

  // Whether the form of the arguments alone shows that a row counts alike for every target.
  bool targets_share_rows() const { return noise.empty() && weights.cols <= 1 && !omit_nan; }

  // With `x_origin`.
  Vector raw_row(Index i) const;

  // With a column for each target, whatever the shape that was given.
  Matrix entry_weights(Index first, Index count) const;

  // Each throws BadInput at the first value that is not allowed.
  void check_weights() const;
  void check_values(const ArrayView& array, const char* name) const;
  void check_all() const;
};

}  // namespace ridgekit

// An array about one of its rows, so that products with it do not round a large mean.
#pragma once

#include "runtime/array_view.hpp"

namespace ridgekit {

// (x - origin) * scales, column by column.
class ShiftedRows final : public LazyMatrix {
 public:
  // All three must outlive this.
  ShiftedRows(const ArrayView& x, const Vector& origin, const Vector* scales = nullptr)
      : LazyMatrix(x.rows, x.cols), x_(x), origin_(origin), scales_(scales) {}

  // The array itself where nothing changes it, which is quicker to read.
  ArrayView view() const { return scales_ || !origin_.isZero(0) ? ArrayView(*this) : x_; }

  void copy_block(Index row, Index col, MatrixRef out) const override {
    x_.block(row, col, out.rows(), out.cols()).copy_to(out.data(), out.outerStride());
    for (Index i = 0; i < out.rows(); ++i) {
      out.row(i) -= origin_.segment(col, out.cols());
      if (scales_) out.row(i).array() *= scales_->segment(col, out.cols()).array();
    }
  }

 private:
  ArrayView x_;
  const Vector &origin_, *scales_;
};

}  // namespace ridgekit

#include "inference/row_map.hpp"

#include "runtime/parallel.hpp"

namespace ridgekit {

RowMap::RowMap(const ArrayView& x, const Vector& origin, const Matrix& functions)
    : n_rows_(x.rows),
      x_(x, origin, Vector::Zero(x.cols)),
      slopes_(transpose_of(functions.leftCols(x.cols))),
      minus_constants_(x_.at_mean(slopes_) - functions.col(x.cols).transpose()) {}

void RowMap::for_each(FunctionRef<void(Index, MatrixRef)> visit) const {
  // Whole register tiles, and enough of them that a narrow block repays its call.
  const Index step = width() < 16 && row_work() < 1000 ? 960 : 240;
  parallel_blocks(n_rows_, step, threads_for(n_rows_ * row_work()), [&](Index first, Index count) {
    Matrix values(count, width());
    apply(first, values);
    visit(first, values);
  });
}

}  // namespace ridgekit

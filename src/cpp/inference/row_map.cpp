#include "inference/row_map.hpp"

#include "data/shifted_rows.hpp"
#include "linalg/product.hpp"
#include "linalg/row_operations.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {

namespace {

// A column of the disjoint block stays scattered however full it is, and only a dense one loses its
// origin before it is rounded. At most one of them is over half full.
std::optional<SparseParts> parts_for(const SparseMatrix& x, const Vector& origin) {
  const ColumnRange block = x.profile().disjoint;
  if (origin.segment(block.begin, block.size()).isZero(0)) return {};
  const Compressed& runs = x.parts().scattered->by_rows();
  Indices counts(x.cols, 0), dense = x.parts().dense_columns;
  for (Index e = 0; e < runs.size(); ++e) ++counts[runs.indices[e]];
  const Index fullest = std::ranges::max_element(counts) - counts.begin();
  if (2 * counts[fullest] <= x.rows) return {};
  dense.insert(std::ranges::lower_bound(dense, fullest), fullest);
  return x.with_dense_columns(std::move(dense));
}

}  // namespace

RowMap::RowMap(const ArrayView& x, const Vector& origin, const Matrix& functions)
    : x_(x),
      origin_(origin),
      slopes_(transpose_of(functions.leftCols(x.cols))),
      constants_(functions.col(x.cols)) {
  const SparseMatrix* const sparse = sparse_of(x);
  if (!sparse) return;
  own_parts_ = parts_for(*sparse, origin);
  sparse_.emplace(own_parts_ ? *own_parts_ : sparse->parts(), origin, Vector::Zero(x.cols));
  constants_ -= sparse_->at_mean(slopes_);
}

double RowMap::row_work() const {
  const double n_entries = sparse_ ? sparse_of(x_)->profile().n_entries / x_.rows : x_.cols;
  return n_entries * (sparse_ ? 4 * width() + kEntryCost : width() + 8);
}

void RowMap::apply(Index first, MatrixRef out) const {
  if (sparse_) return sparse_->multiply(first, slopes_, -constants_, out);
  ArrayView(constants_.data(), out.rows(), width(), 0, 1).copy_to(out.data(), out.outerStride());
  const ArrayView rows = x_.middle_rows(first, out.rows());
  if (origin_.isZero(0)) return add_product(1, rows, slopes_, out);
  if (x_.cols > kWidestInPlace) return add_product(1, ShiftedRows(rows, origin_), slopes_, out);
  Matrix shifted = rows.to_matrix();
  for (Index i = 0; i < rows.rows; ++i) add_scaled(-1, origin_.data(), x_.cols, &shifted(i, 0));
  add_product(1, shifted, slopes_, out);
}

void RowMap::for_each(FunctionRef<void(Index, MatrixRef)> visit) const {
  // Whole register tiles, and enough of them that a narrow block repays its call.
  const Index step = width() < 16 && row_work() < 1000 ? 960 : 240;
  parallel_for(ceil_div(x_.rows, step), threads_for(x_.rows * row_work()), [&](Index task) {
    check_interrupt();
    Matrix values(std::min(step, x_.rows - task * step), width());
    apply(task * step, values);
    visit(task * step, values);
  });
}

}  // namespace ridgekit

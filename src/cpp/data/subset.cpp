#include "data/subset.hpp"

#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

bool is_run(std::span<const Index> rows) {
  return std::ranges::adjacent_find(rows, [](Index a, Index b) { return b != a + 1; }) ==
         rows.end();
}

class PickedRows final : public LazyMatrix {
 public:
  PickedRows(const ArrayView& whole, std::span<const Index> picks)
      : LazyMatrix(std::ssize(picks), whole.cols), whole_(whole), picks_(picks) {}

  void copy_block(Index row, Index col, MatrixRef out) const override {
    const ArrayView columns = whole_.block(0, col, whole_.rows, out.cols());
    const auto picks = picks_.subspan(row, out.rows());
    if (is_run(picks))
      return columns.middle_rows(picks[0], out.rows()).copy_to(out.data(), out.outerStride());
    columns.fetch_rows(picks.first(std::min(ArrayView::kRowsAhead, picks.size())));
    columns.copy_rows_to(picks, out.data(), out.outerStride(), 1);
  }

 private:
  ArrayView whole_;
  std::span<const Index> picks_;
};

Picked owning(std::unique_ptr<LazyMatrix> matrix) { return {*matrix, std::move(matrix)}; }

}  // namespace

Picked pick_rows(const ArrayView& array, std::span<const Index> rows) {
  if (array.empty() || rows.empty())
    return {array.middle_rows(0, array.rows ? std::ssize(rows) : 0)};
  if (auto own = array.is_whole_lazy() ? array.lazy->pick_rows(rows) : nullptr)
    return owning(std::move(own));
  if (is_run(rows)) return {array.middle_rows(rows[0], std::ssize(rows))};
  return owning(std::make_unique<PickedRows>(array, rows));
}

Picked pick_columns(const ArrayView& array, std::span<const Index> columns) {
  if (auto own = array.is_whole_lazy() ? array.lazy->pick_columns(columns) : nullptr)
    return owning(std::move(own));
  Picked picked = pick_rows(array.transposed(), columns);
  picked.view = picked.view.transposed();
  return picked;
}

ArrayView Subset::pick(const ArrayView& array, std::span<const Index> rows) {
  Picked picked = pick_rows(array, rows);
  if (picked.owned) picked_.push_back(std::move(picked.owned));
  return picked.view;
}

Subset Subset::of_rows(const Data& data, std::span<const Index> rows) {
  Subset subset;
  subset.data = {subset.pick(data.x, rows),
                 subset.pick(data.y, rows),
                 subset.pick(data.weights, rows),
                 {},
                 data.omit_nan,
                 data.x_origin};
  if (data.noise.empty()) return subset;
  const Index k = data.n_targets();
  Matrix& noise = subset.copied_ = uninitialised(std::ssize(rows), k * k);
  for (Index i = 0; i < noise.rows(); ++i) data.noise.matrix(rows[i]).copy_to(&noise(i, 0), k);
  subset.data.noise = {noise.leftCols(k), k * Index{sizeof(double)}};
  return subset;
}

Subset Subset::of_targets(const Data& data, const Indices& targets) {
  Subset subset;
  Matrix& y = subset.copied_ = uninitialised(data.n_samples(), std::ssize(targets));
  // A block of rows stays in cache while its columns are taken.
  constexpr Index kRows = 64;
  parallel_blocks(y.rows(), kRows, threads_for(16.0 * y.size()), [&](Index first, Index count) {
    for (Index t = 0; t < y.cols(); ++t)
      data.y.block(first, targets[t], count, 1).copy_to(&y(first, t), y.cols());
  });
  subset.data = {data.x,
                 y,
                 data.weights.cols > 1 ? data.weights.column(targets[0]) : data.weights,
                 {},
                 data.omit_nan,
                 data.x_origin};
  return subset;
}

}  // namespace ridgekit

#include "batch/series_rows.hpp"

#include "runtime/parallel.hpp"

namespace ridgekit {

SeriesRows::SeriesRows(const Data& rows, const Series& series)
    : data(rows),
      series_(series),
      stride_(simd::padded(data.n_features() + data.n_targets())),
      values_(Matrix::Zero(std::min<Index>(kBlocks * kBlockRows, series.size()), stride_)) {
  std::ranges::fill(held_, -1);
  std::ranges::fill(decays_, 1);
  if (!series.has_times()) series.find_decays(0, decays_);
}

void SeriesRows::read(size_t block) {
  if (block % kBlocks == 0) check_interrupt();
  const Index first = block * kBlockRows, at = block % kBlocks * kBlockRows,
              count = std::min<Index>(kBlockRows, series_.size() - first);
  const auto copy = [&](const ArrayView& array, double* into, Index stride) {
    if (series_.rows())
      array.copy_rows_to({series_.rows() + first, size_t(count)}, into, stride, 1);
    else
      array.middle_rows(first, count).copy_to(into, stride);
  };
  double *const values = &values_(at, 0), *const weights = weights_ + at;
  copy(data.x, values, stride_);
  copy(data.y, values + data.n_features(), stride_);
  if (data.weights.empty()) {
    std::fill_n(weights, count, 1);
  } else {
    copy(data.weights, weights, 1);
    if (!std::all_of(weights, weights + count, [](double w) { return w >= 0 && w < kInfinity; }))
      data.check_all();
  }
  if (has_non_finite(values, count * stride_)) drop_missing(values_.middleRows(at, count), weights);
  if (series_.forgets() && series_.has_times())
    series_.find_decays(first, {decays_ + at, size_t(count)});
  held_[block % kBlocks] = block;
}

void SeriesRows::drop_missing(MatrixRef values, double* weights) const {
  for (Index i = 0; i < values.rows(); ++i) {
    if (!has_non_finite(&values(i, 0), stride_)) continue;
    if (!data.omit_nan || values.row(i).array().isInf().any()) data.check_all();
    values.row(i).setZero();
    weights[i] = 0;
  }
}

Index WindowRows::n_rows() const {
  Index count = 0, reached = 0;
  for (const Window& window : windows)
    count += window.end - std::max(window.begin, std::exchange(reached, window.end));
  return count;
}

void WindowRows::for_each_chunk(FunctionRef<void(const LaneChunk&)> use) {
  if (!chunk_) chunk_.emplace(rows_.data.n_features(), rows_.data.n_targets(), false);
  LaneChunk& chunk = *chunk_;
  LaneMask begins{}, ends{};
  for (size_t lane = 0; lane < windows.size(); ++lane)
    begins[lane] = windows[lane].begin, ends[lane] = windows[lane].end;
  Index place = 0;
  chunk.count = 0;
  for (const Window& window : windows) {
    for (place = std::max(place, window.begin); place < window.end; ++place) {
      const SeriesRows::Row row = rows_[place];
      simd::Vec* const into = &chunk.rows[chunk.count * chunk.width + 1];
      for (Index j = 0, q = chunk.width - 1; j < q; ++j) into[j] = simd::splat(row.values[j]);
      chunk.weights[chunk.count] =
          ((begins <= place) & (place < ends)) ? simd::splat(row.weight) : simd::Vec{};
      if (++chunk.count < chunk.capacity) continue;
      use(chunk);
      chunk.count = 0;
    }
  }
  if (chunk.count > 0) use(chunk);
}

}  // namespace ridgekit

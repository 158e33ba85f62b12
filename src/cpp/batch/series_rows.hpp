// The checked rows of a series, by their places.
#pragma once

#include "batch/lane_rows.hpp"
#include "batch/windows.hpp"
#include "data/data.hpp"

namespace ridgekit {

// Keeps the last few blocks of rows that it has read. The targets must share their weights and
// their missing rows.
class SeriesRows {
 public:
  struct Row {
    const double* values;  // [x, y] and zeros up to a whole vector; all zeros if it is dropped
    double weight;         // zero if it is dropped
    double decay;          // since the row before
  };

  // Both must outlive this.
  SeriesRows(const Data& data, const Series& series);

  // Valid until the next call. Throws BadInput for a value that is not allowed.
  RIDGEKIT_INLINE Row operator[](size_t place) {
    const size_t block = place / kBlockRows, at = place % (kBlocks * kBlockRows);
    if (held_[block % kBlocks] != block) [[unlikely]]
      read(block);
    return {values_.data() + at * stride_, weights_[at], decays_[at]};
  }

  const Data& data;

 private:
  static constexpr size_t kBlockRows = 64, kBlocks = 16;

  void read(size_t block);
  void drop_missing(MatrixRef values, double* weights) const;

  const Series& series_;
  const Index stride_;
  size_t held_[kBlocks];
  Matrix values_;
  double weights_[kBlocks * kBlockRows], decays_[kBlocks * kBlockRows];
};

// The rows of a window in each lane. Neighbouring windows share most of theirs, so every lane gets
// the rows of all, with a weight of zero outside its own.
class WindowRows final : public LaneRows {
 public:
  // `rows` must outlive this.
  explicit WindowRows(SeriesRows& rows) : rows_(rows) {}

  Index n_rows() const override;
  void for_each_chunk(FunctionRef<void(const LaneChunk&)> use) override;

  std::span<const Window> windows;  // in the order of their places

 private:
  SeriesRows& rows_;
  std::optional<LaneChunk> chunk_;
};

}  // namespace ridgekit

#include "batch/stacked.hpp"

#include "batch/engine.hpp"

namespace ridgekit {
namespace {

class StackedSource final : public ProblemSource {
 public:
  explicit StackedSource(const StackedData& data)
      : data_(data),
        x_{data.first.x, data.x_step},
        y_{data.first.y, data.y_step},
        weights_{data.first.weights, data.weight_step} {}

  Index size() const override { return data_.n_problems; }
  Index problem(Index position) const override { return position; }
  Index n_rows(Index) const override { return data_.first.n_samples(); }

  Subset data(Index i) const override {
    Subset member;
    member.data = {x_[i], y_[i], weights_[i], data_.first.noise, data_.first.omit_nan};
    member.data.noise.top_rows.data += i * data_.noise_step;
    return member;
  }

  bool read(const Chunk& chunk, LaneSums& lanes) const override {
    copy(x_, chunk, lanes.x);
    copy(y_, chunk, lanes.y);
    copy(weights_, chunk, lanes.weights);
    return !weights_.first.empty();
  }

  void list_cache_lines(const Chunk& chunk, CacheLines& lines) const override {
    for (const Stack* stack : {&x_, &y_, &weights_})
      if (stack->step)
        for_each_run(*stack, chunk,
                     [&](const ArrayView& run, Index, Index) { run.list_cache_lines(lines); });
  }

 private:
  // Views a chunk as few arrays with a column for each lane, and tells where among the chunk's
  // entries each starts and steps.
  template <class Visit>
  static void for_each_run(const Stack& stack, const Chunk& chunk, const Visit& visit) {
    if (stack.first.empty()) return;
    const ArrayView rows = stack[chunk.position].middle_rows(chunk.first_row, chunk.n_rows);
    const auto run = [&](ArrayView start, Index length, Index step) {
      start.rows = length;
      start.row_stride = step;
      start.cols = chunk.n_lanes;
      start.col_stride = stack.step;
      return start;
    };
    if (rows.cols > 1 && rows.row_stride == rows.cols * rows.col_stride)
      return visit(run(rows, rows.rows * rows.cols, rows.col_stride), 0, 1);
    if (rows.cols >= simd::kLanes && std::abs(rows.col_stride) < std::abs(rows.row_stride))
      for (Index i = 0; i < rows.rows; ++i)
        visit(run(rows.middle_rows(i, 1), rows.cols, rows.col_stride), i * rows.cols, 1);
    else
      for (Index j = 0; j < rows.cols; ++j)
        visit(run(rows.column(j), rows.rows, rows.row_stride), j, rows.cols);
  }

  static void copy(const Stack& stack, const Chunk& chunk, LaneVector& into) {
    for_each_run(stack, chunk, [&](const ArrayView& run, Index start, Index step) {
      run.copy_to(doubles_of(&into[start]), step * simd::kLanes);
    });
  }

  const StackedData& data_;
  Stack x_, y_, weights_;
};

}  // namespace

void solve_stacked(const StackedData& data, const MemberSolver& members) {
  solve_problems(StackedSource(data), members);
}

}  // namespace ridgekit

#include "batch/stacked.hpp"

#include "batch/engine.hpp"

namespace ridgekit {
namespace {

using simd::kLanes;
using simd::Vec;

// From contiguous arrays `step` bytes apart, one for each lane, to rows of `stride` vectors.
template <class Scalar>
void interleave(const ArrayView& first, Index step, Vec* into, Index stride, LaneSums& lanes) {
  const Index cols = first.cols, size = first.rows * cols;
  const char* from = first.data;
  Lookahead::Cursor cursor = lanes.upcoming.cursor;
  const Lookahead::Pace pace(lanes.reading_share * kLanes * kLanes * sizeof(Scalar));
  Index col = 0;
  const auto put = [&](Vec value) {
    into[col] = value;
    if (++col < cols) return;
    col = 0;
    into += stride;
  };
  Vec square[kLanes];
  for (Index i = kLanes; i <= size; i += kLanes, from += kLanes * sizeof(Scalar)) {
    RIDGEKIT_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) square[lane] = simd::load<Scalar>(from + lane * step);
    cursor.fetch(pace);
    simd::transpose(square);
    RIDGEKIT_UNROLL
    for (int entry = 0; entry < kLanes; ++entry) put(square[entry]);
  }
  lanes.upcoming.cursor = cursor;
  if (size % kLanes == 0) return;
  Vec rest[kLanes];
  for (int lane = 0; lane < kLanes; ++lane)
    rest[lane] = simd::load_first<Scalar>(from + lane * step, size % kLanes);
  simd::transpose(rest);
  for (Index entry = 0; entry < size % kLanes; ++entry) put(rest[entry]);
}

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
    copy(x_, chunk, &lanes.rows[1], lanes.layout.width, lanes);
    copy(y_, chunk, &lanes.rows[1 + lanes.layout.p], lanes.layout.width, lanes);
    copy(weights_, chunk, lanes.weights.data(), 1, lanes);
    return !weights_.first.empty();
  }

  void announce(const Chunk& chunk, Lookahead& ahead) const override {
    for (const Stack* stack : {&x_, &y_, &weights_}) {
      ArrayView rows = (*stack)[chunk.position].middle_rows(chunk.first_row, chunk.n_rows);
      if (stack->step > 0 && stack->step == rows.rows * rows.row_stride)
        ahead.add(rows.data, stack->step * chunk.n_lanes);
      else if (stack->step > Lookahead::kLine)
        for (Index lane = 0; lane < chunk.n_lanes; ++lane, rows.data += stack->step)
          rows.announce(ahead);
    }
  }

 private:
  static void copy(const Stack& stack, const Chunk& chunk, Vec* into, Index stride,
                   LaneSums& lanes) {
    if (stack.first.empty()) return;
    const ArrayView rows = stack[chunk.position].middle_rows(chunk.first_row, chunk.n_rows);
    const Index size = rows.type == ScalarType::float64   ? 8
                       : rows.type == ScalarType::float32 ? 4
                                                          : -1;
    if (size > 0 && !rows.byte_swapped && chunk.n_lanes == kLanes &&
        rows.row_stride == rows.cols * size && (rows.cols == 1 || rows.col_stride == size))
      return (size == 8 ? interleave<double> : interleave<float>)(rows, stack.step, into, stride,
                                                                  lanes);
    // Otherwise as arrays with a column for each lane, along whichever axis lies closer.
    const bool by_rows =
        rows.cols >= kLanes && std::abs(rows.col_stride) < std::abs(rows.row_stride);
    for (Index i = 0; i < (by_rows ? rows.rows : rows.cols); ++i) {
      ArrayView run = by_rows ? rows.middle_rows(i, 1).transposed() : rows.column(i);
      run.cols = chunk.n_lanes;
      run.col_stride = stack.step;
      run.copy_to(doubles_of(into + i * (by_rows ? stride : 1)), (by_rows ? 1 : stride) * kLanes);
    }
  }

  const StackedData& data_;
  Stack x_, y_, weights_;
};

}  // namespace

void solve_stacked(const StackedData& data, const MemberSolver& members) {
  solve_problems(StackedSource(data), members);
}

}  // namespace ridgekit

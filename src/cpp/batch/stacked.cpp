#include "batch/stacked.hpp"

#include "batch/engine.hpp"

namespace ridgekit {
namespace {

using simd::kLanes;
using simd::Vec;

// From contiguous arrays `step` bytes apart, one for each lane, to rows of `stride` vectors.
template <class Scalar>
void interleave(const ArrayView& first, Index step, Vec* into, Index stride, Lookahead& ahead) {
  const Index cols = first.cols, size = first.rows * cols;
  const char* from = first.data;
  Lookahead::Cursor cursor = ahead.cursor;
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
    RIDGEKIT_UNROLL
    for (size_t line = 0; line < kLanes * kLanes * sizeof(Scalar) / 128; ++line) cursor.fetch();
    simd::transpose(square);
    RIDGEKIT_UNROLL
    for (int entry = 0; entry < kLanes; ++entry) put(square[entry]);
  }
  ahead.cursor = cursor;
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
    copy(x_, chunk, &lanes.rows[1], lanes.layout.width, lanes.upcoming);
    copy(y_, chunk, &lanes.rows[1 + lanes.layout.p], lanes.layout.width, lanes.upcoming);
    copy(weights_, chunk, lanes.weights.data(), 1, lanes.upcoming);
    return !weights_.first.empty();
  }

  void announce(Index position, Index count, Lookahead& ahead) const override {
    // Longer problems would leave the cache again before their turn.
    constexpr Index kMostBytes = 1 << 20;
    for (const Stack* stack : {&x_, &y_, &weights_}) {
      const ArrayView first = (*stack)[position];
      if (stack->step <= 0 || stack->step * count > kMostBytes) continue;
      if (stack->step == first.rows * first.row_stride)
        ahead.add(first.data, stack->step * count);
      else if (stack->step > Lookahead::kLine)
        for (Index i = 0; i < count; ++i) (*stack)[position + i].announce(ahead);
    }
  }

 private:
  static void copy(const Stack& stack, const Chunk& chunk, Vec* into, Index stride,
                   Lookahead& ahead) {
    if (stack.first.empty()) return;
    const ArrayView rows = stack[chunk.position].middle_rows(chunk.first_row, chunk.n_rows);
    const Index size = rows.type == ScalarType::float64   ? 8
                       : rows.type == ScalarType::float32 ? 4
                                                          : -1;
    if (size > 0 && !rows.byte_swapped && chunk.n_lanes == kLanes &&
        rows.row_stride == rows.cols * size && (rows.cols == 1 || rows.col_stride == size))
      return (size == 8 ? interleave<double> : interleave<float>)(rows, stack.step, into, stride,
                                                                  ahead);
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

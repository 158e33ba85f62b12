#include "batch/stacked.hpp"

#include "batch/engine.hpp"
#include "batch/shared_design.hpp"

namespace ridgekit {
namespace {

using simd::kLanes;
using simd::Vec;

// From contiguous arrays in the shape of `first`, one for each lane, to rows of `stride` vectors.
template <class Scalar>
void interleave(const ArrayView& first, const Index (&shifts)[kLanes], Vec* into, Index stride,
                LaneChunk& lanes) {
  const Index cols = first.cols, size = first.rows * cols;
  const char* from = first.data;
  Index offsets[kLanes];
  std::ranges::copy(shifts, offsets);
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
    for (int lane = 0; lane < kLanes; ++lane)
      square[lane] = simd::load<Scalar>(from + offsets[lane]);
    cursor.fetch(pace);
    simd::transpose(square);
    RIDGEKIT_UNROLL
    for (int entry = 0; entry < kLanes; ++entry) put(square[entry]);
  }
  lanes.upcoming.cursor = cursor;
  if (size % kLanes == 0) return;
  Vec rest[kLanes];
  for (int lane = 0; lane < kLanes; ++lane)
    rest[lane] = simd::load_first<Scalar>(from + offsets[lane], size % kLanes);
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

  bool read(const Part& part, LaneChunk& chunk) const override {
    copy(x_, part, 0, chunk.p, &chunk.rows[1], chunk.width, chunk);
    copy(y_, part, part.first_target, chunk.k, &chunk.rows[1 + chunk.p], chunk.width, chunk);
    if (weights_.first.empty()) return false;
    copy(weights_, part, weights_.first.cols > 1 ? part.first_target : 0, 1, chunk.weights.data(),
         1, chunk);
    return true;
  }

  void announce(const Part& part, Lookahead& ahead) const override {
    for (const Stack* stack : {&x_, &y_, &weights_}) {
      ArrayView rows = (*stack)[part.positions[0]].middle_rows(part.first_row, part.n_rows);
      if (stack->step > 0 && stack->step == rows.rows * rows.row_stride)
        ahead.add(rows.data, stack->step * part.positions.size());
      else if (stack->step > Lookahead::kLine)
        for (size_t lane = 0; lane < part.positions.size(); ++lane, rows.data += stack->step)
          rows.announce(ahead);
    }
  }

 private:
  // Lanes that are not in use repeat the last.
  static void copy(const Stack& stack, const Part& part, Index first_col, Index n_cols, Vec* into,
                   Index stride, LaneChunk& chunk) {
    const ArrayView rows = stack.first.block(part.first_row, first_col, part.n_rows, n_cols);
    const auto positions = part.positions;
    Index offsets[kLanes];
    for (size_t lane = 0; lane < kLanes; ++lane)
      offsets[lane] = stack.step * positions[std::min(lane, positions.size() - 1)];
    const Index size = rows.type == ScalarType::float64   ? 8
                       : rows.type == ScalarType::float32 ? 4
                                                          : -1;
    if (size > 0 && !rows.byte_swapped && (rows.cols == 1 || rows.col_stride == size)) {
      const auto copy_run = size == 8 ? interleave<double> : interleave<float>;
      if (rows.row_stride == rows.cols * size) return copy_run(rows, offsets, into, stride, chunk);
      if (const Index all = stack.first.cols;
          all <= kLanes && rows.row_stride == all * size && stack.first.col_stride == size) {
        // Whole rows are quicker to read than a column of them.
        chunk.spare.resize(chunk.capacity * all);
        copy_run(stack.first.middle_rows(part.first_row, part.n_rows), offsets, chunk.spare.data(),
                 all, chunk);
        for (Index j = 0; j < n_cols; ++j)
          for (Index i = 0; i < rows.rows; ++i)
            into[i * stride + j] = chunk.spare[i * all + first_col + j];
        return;
      }
      if (rows.cols >= kLanes) {
        for (Index i = 0; i < rows.rows; ++i)
          copy_run(rows.middle_rows(i, 1), offsets, into + i * stride, stride, chunk);
        return;
      }
    }
    // Otherwise as arrays with a column for each lane, along whichever axis lies closer.
    const bool by_rows =
        rows.cols >= kLanes && std::abs(rows.col_stride) < std::abs(rows.row_stride);
    const bool is_run = positions.back() - positions[0] == kLanes - 1 && positions.size() == kLanes;
    for (Index i = 0; i < (by_rows ? rows.rows : rows.cols); ++i) {
      for (Index lane = 0; lane < (is_run ? 1 : kLanes); ++lane) {
        ArrayView run = by_rows ? rows.middle_rows(i, 1).transposed() : rows.column(i);
        run.data += offsets[lane];
        run.cols = is_run ? kLanes : 1;
        run.col_stride = stack.step;
        run.copy_to(doubles_of(into + i * (by_rows ? stride : 1)) + lane,
                    (by_rows ? 1 : stride) * kLanes);
      }
    }
  }

  const StackedData& data_;
  Stack x_, y_, weights_;
};

}  // namespace

void solve_stacked(const StackedData& data, const MemberSolver& members) {
  if (!solve_on_shared_design(data, members)) solve_problems(StackedSource(data), members);
}

}  // namespace ridgekit

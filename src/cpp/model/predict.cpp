#include "model/predict.hpp"

#include <atomic>

#include "linalg/product.hpp"
#include "linalg/rounded_product.hpp"
#include "runtime/errors.hpp"
#include "runtime/parallel.hpp"
#include "runtime/short_rows.hpp"

namespace ridgekit {
namespace {

using simd::kLanes;
using simd::Vec;

// Up to these, a register tile would be mostly empty, or packing the coefficients would cost more
// than using them.
constexpr Index kFewTargets = 2, kFewRows = 3;
// Columns that are read together.
constexpr int kColumnStreams = 8;
// With more, a task has too few rows for long runs down its columns.
constexpr Index kMostColumns = 256;
// Up to this many bytes, a row ends before the processor has seen that it is read in order.
constexpr Index kLongestUnseenRow = 8192;
// The results of a block stay in the first cache level while they are checked and rounded.
constexpr Index kBlockResults = 2048;

// Lane r of the result is the sum of the lanes of rows[r].
template <int Step = 1>
RIDGEKIT_INLINE Vec sum_each(Vec (&rows)[kLanes]) {
  if constexpr (Step == kLanes) {
    return rows[0];
  } else {
    RIDGEKIT_UNROLL
    for (int r = 0; r < kLanes; r += 2 * Step) {
      simd::detail::exchange<Step>(rows[r], rows[r + Step],
                                   std::make_integer_sequence<int, kLanes>{});
      rows[r] += rows[r + Step];
    }
    return sum_each<2 * Step>(rows);
  }
}

// One target, for x with contiguous rows. A row's result does not depend on the other rows.
template <class Scalar>
void predict_by_rows(const ArrayView x, const double* slopes, double intercept, double* out) {
  const Index whole = (x.cols - 1) / kLanes * kLanes, rest = x.cols - whole;
  const Vec last = simd::load_first(slopes + whole, rest);
  constexpr int kStepBytes = kLanes * kLanes * sizeof(Scalar);
  const bool fetches_next_rows = x.row_stride > kLongestShortRow &&
                                 x.row_stride <= kLongestUnseenRow &&
                                 x.row_stride == x.cols * Index{sizeof(Scalar)};
  const auto step = [&](Index i, Index count) __attribute__((always_inline)) {
    const char* const rows = x.data + i * x.row_stride;
    fetch_short_rows(rows, x.row_stride);
    Vec sums[kLanes] = {};
    for (Index j = 0; j < whole; j += kLanes) {
      const Vec slope = simd::load(slopes + j);
      if (fetches_next_rows) {
        const char* const next = rows + kLanes * (x.row_stride + j * Index{sizeof(Scalar)});
        RIDGEKIT_UNROLL
        for (int byte = 0; byte < kStepBytes; byte += Lookahead::kLine)
          __builtin_prefetch(next + byte);
      }
      RIDGEKIT_UNROLL
      for (int r = 0; r < kLanes; ++r)
        if (r < count)
          sums[r] = simd::fma(simd::load<Scalar>(rows + r * x.row_stride + j * sizeof(Scalar)),
                              slope, sums[r]);
    }
    RIDGEKIT_UNROLL
    for (int r = 0; r < kLanes; ++r)
      if (r < count)
        sums[r] = simd::fma(
            simd::load_first<Scalar>(rows + r * x.row_stride + whole * sizeof(Scalar), rest), last,
            sums[r]);
    simd::store_first(out + i, sum_each(sums) + intercept, count);
  };
  Index i = 0;
  for (; i + kLanes <= x.rows; i += kLanes) step(i, kLanes);
  if (i < x.rows) step(i, x.rows - i);
}

// Takes into `column` its entries that lie in vector V of rows that are packed end to end.
template <int Columns, int J, int V, int... Lane>
RIDGEKIT_INLINE Vec pick_column(Vec column, Vec packed, std::integer_sequence<int, Lane...>) {
#define RIDGEKIT_PICKS \
  ((Lane * Columns + J) / kLanes == V ? kLanes + (Lane * Columns + J) % kLanes : Lane)...
#if defined(__clang__)
  return __builtin_shufflevector(column, packed, RIDGEKIT_PICKS);
#else
  using Picks = decltype(column < packed);
  return __builtin_shuffle(column, packed, Picks{RIDGEKIT_PICKS});
#endif
#undef RIDGEKIT_PICKS
}

template <int Columns, int J = 0, int V = 0>
RIDGEKIT_INLINE Vec sum_packed(const Vec (&packed)[Columns], const Vec (&slopes)[Columns], Vec sum,
                               Vec column) {
  if constexpr (J == Columns)
    return sum;
  else if constexpr (V == Columns)
    return sum_packed<Columns, J + 1, 0>(packed, slopes, simd::fma(column, slopes[J], sum), column);
  else
    return sum_packed<Columns, J, V + 1>(
        packed, slopes, sum,
        pick_column<Columns, J, V>(V == 0 ? packed[0] : column, packed[V],
                                   std::make_integer_sequence<int, kLanes>{}));
}

// The same for rows that are packed end to end, and so short that they would leave lanes empty.
template <class Scalar, int Columns>
void predict_packed(const ArrayView x, const double* slopes, double intercept, double* out) {
  Vec factors[Columns];
  RIDGEKIT_UNROLL
  for (int j = 0; j < Columns; ++j) factors[j] = simd::splat(slopes[j]);
  const auto step = [&](Index i, Index count) __attribute__((always_inline)) {
    const char* const rows = x.data + i * Columns * sizeof(Scalar);
    if (Columns > 1) fetch_short_rows(rows, Columns * sizeof(Scalar));
    Vec packed[Columns];
    RIDGEKIT_UNROLL
    for (int v = 0; v < Columns; ++v) {
      const Index left = count * Columns - v * kLanes;
      packed[v] =
          simd::load_first<Scalar>(rows + v * kLanes * sizeof(Scalar), left < 0        ? 0
                                                                       : left > kLanes ? kLanes
                                                                                       : left);
    }
    simd::store_first(out + i, sum_packed<Columns>(packed, factors, Vec{}, Vec{}) + intercept,
                      count);
  };
  Index i = 0;
  for (; i + kLanes <= x.rows; i += kLanes) step(i, kLanes);
  if (i < x.rows) step(i, x.rows - i);
}

// out = (out or zero) + x slopes + last, for contiguous columns. Unrolled, since it takes the loads
// of many steps at once to keep the memory busy.
template <class Scalar, int Columns>
void add_columns(const ArrayView x, const double* slopes, bool is_first, double last, double* out) {
  Vec factors[Columns];
  RIDGEKIT_UNROLL
  for (int j = 0; j < Columns; ++j) factors[j] = simd::splat(slopes[j]);
  const auto step = [&](Index i, Index count) __attribute__((always_inline)) {
    const char* const row = x.data + i * sizeof(Scalar);
    Vec sum = is_first ? Vec{} : simd::load_first(out + i, count);
    RIDGEKIT_UNROLL
    for (int j = 0; j < Columns; ++j)
      sum = simd::fma(simd::load_first<Scalar>(row + j * x.col_stride, count), factors[j], sum);
    simd::store_first(out + i, sum + last, count);
  };
  Index i = 0;
  for (; i + kLanes <= x.rows; i += kLanes) step(i, kLanes);
  if (i < x.rows) step(i, x.rows - i);
}

template <class Scalar>
void predict_by_columns(const ArrayView x, const double* slopes, double intercept, double* out) {
  for (Index first = 0, count; first < x.cols; first += count) {
    const Index left = x.cols - first;
    count = even_step(left, kColumnStreams);
    simd::with_constant<kColumnStreams>(count, [&](auto n_columns) {
      add_columns<Scalar, n_columns>(x.block(0, first, x.rows, count), slopes + first, first == 0,
                                     count == left ? intercept : 0, out);
    });
  }
}

using TargetKernel = void (*)(ArrayView, const double*, double, double*);

template <class Scalar>
TargetKernel kernel_for_strides(const ArrayView& x) {
  constexpr TargetKernel kPacked[] = {predict_packed<Scalar, 1>, predict_packed<Scalar, 2>,
                                      predict_packed<Scalar, 3>, predict_packed<Scalar, 4>,
                                      predict_packed<Scalar, 5>};
  constexpr Index kSize = sizeof(Scalar);
  if (x.cols <= std::ssize(kPacked) && x.row_stride == x.cols * kSize &&
      (x.cols == 1 || x.col_stride == kSize))
    return kPacked[x.cols - 1];
  if (x.row_stride == sizeof(Scalar) && x.cols <= kMostColumns) return predict_by_columns<Scalar>;
  return x.col_stride == sizeof(Scalar) || x.cols == 1 ? predict_by_rows<Scalar> : nullptr;
}

// Null if x must be converted first.
TargetKernel kernel_for(const ArrayView& x) {
  if (x.lazy || x.byte_swapped || x.cols == 0) return nullptr;
  if (x.type == ScalarType::float32) return kernel_for_strides<float>(x);
  return x.type == ScalarType::float64 ? kernel_for_strides<double>(x) : nullptr;
}

class Predictor {
 public:
  Predictor(const ArrayView& x, const ArrayView& coef, const ArrayView& intercept)
      : x_(x),
        coef_(coef),
        intercepts_(intercept.to_matrix()),
        kernel_(coef.cols <= kFewTargets ? kernel_for(x) : nullptr),
        slopes_(kernel_ ? transpose_of(coef) : Matrix()) {}

  // Calls visit(first row, rows) for each block, on the threads.
  void for_each_block(FunctionRef<void(Index, Index)> visit) const {
    const Index k = coef_.cols, n = x_.rows;
    const Index task_rows = x_.lazy ? n + 1 : round_up(ceil_div(1 << 17, x_.cols + k), 64);
    const Index step = kernel_ ? std::min(kBlockResults / k, task_rows) : task_rows;
    const double work = double(n) * (x_.cols * (8 + k) + 8 * k);
    // Each thread has one stretch of the rows, and so finds them in its own cache at the next call.
    const Index n_parts = std::clamp<Index>(ceil_div(n, task_rows), 1, threads_for(work));
    parallel_ranges(n, step, n_parts, [&](Index, Index begin, Index end) {
      for (Index first = begin; first < end; first += step) {
        if (first / task_rows != (first + step) / task_rows) check_interrupt();
        visit(first, std::min(step, end - first));
      }
    });
  }

  // For a block, into contiguous rows.
  void fill(Index first, Index count, double* out) {
    const ArrayView rows = x_.middle_rows(first, count);
    const Index k = coef_.cols;
    if (kernel_ && k == 1) {
      kernel_(rows, slopes_.data(), intercepts_(0), out);
    } else if (kernel_) {
      double column[kBlockResults];
      for (Index t = 0; t < k; ++t) {
        kernel_(rows, &slopes_(t, 0), intercepts_(t), column);
        for (Index i = 0; i < count; ++i) out[i * k + t] = column[i];
      }
    } else {
      ArrayView(intercepts_.data(), count, k, 0, 1).copy_to(out, k);
      if (x_.rows > kFewRows || x_.lazy || k < kLanes)
        add_product(1, rows, coef_, Matrix::Map(out, count, k));
      else
        for (Index i = 0; i < count; ++i)
          add_product(1, coef_.transposed(), rows.middle_rows(i, 1).transposed(),
                      Matrix::Map(out + i * k, k, 1));
    }
    if (has_non_finite(out, count * k)) is_in_doubt = true;
  }

  std::atomic<bool> is_in_doubt = false;  // some result is not finite

 private:
  const ArrayView &x_, &coef_;
  const Matrix intercepts_;
  const TargetKernel kernel_;
  const Matrix slopes_;  // a row for each target, for the kernel
};

// Returns whether a finite value became infinite.
bool round_to_single(const double* values, Index size, float* out) {
  Vec overflows{};
  const auto step = [&](Index i, Index count) __attribute__((always_inline)) {
    const Vec value = simd::load_first(values + i, count);
    const auto rounded = __builtin_convertvector(value, simd::FloatVec);
    overflows += simd::abs(simd::load<float>(&rounded)) == kInfinity ? simd::splat(1) : Vec{};
    std::memcpy(out + i, &rounded, count * sizeof(float));
  };
  Index i = 0;
  for (; i + kLanes <= size; i += kLanes) step(i, kLanes);
  if (i < size) step(i, size - i);
  return simd::sum(overflows) > 0;
}

}  // namespace

void predict(const ArrayView& x, const ArrayView& coef, const ArrayView& intercept, bool allow_nan,
             double* out) {
  Predictor predictor(x, coef, intercept);
  predictor.for_each_block(
      [&](Index first, Index count) { predictor.fill(first, count, out + first * coef.cols); });
  if (predictor.is_in_doubt)
    check_predictions(x, allow_nan, intercept.to_matrix(), Matrix::Map(out, x.rows, coef.cols));
}

void predict(const ArrayView& x, const ArrayView& coef, const ArrayView& intercept, bool allow_nan,
             float* out) {
  if (coef.cols > kFewTargets && x.rows > kFewRows &&
      rounded_product(x, coef, intercept.to_matrix(), MatrixOf<float>::Map(out, x.rows, coef.cols)))
    return;
  Predictor predictor(x, coef, intercept);
  std::atomic<bool> overflows = false;
  predictor.for_each_block([&](Index first, Index count) {
    Vector block(count * coef.cols);
    predictor.fill(first, count, block.data());
    if (round_to_single(block.data(), block.size(), out + first * coef.cols)) overflows = true;
  });
  if (predictor.is_in_doubt) Data{x, {}, {}, {}, allow_nan}.check_values(x, "X");
  if (overflows) throw BadInput("the result is too large for float32; pass X as float64");
}

void check_predictions(const ArrayView& x, bool allow_nan, const Vector& at_zero,
                       ConstMatrixRef out) {
  if (out.outerStride() == out.cols() && !has_non_finite(out.data(), out.size())) return;
  Data{x, {}, {}, {}, allow_nan}.check_values(x, "X");
  for (Index i = 0; i < out.rows(); ++i)
    if (has_overflowed(out.row(i), at_zero) && x.middle_rows(i, 1).to_matrix().allFinite())
      throw out_of_range("the prediction for row " + std::to_string(i) + " of X", "too large");
}

}  // namespace ridgekit

#include "runtime/array_view.hpp"

#include <bit>
#include <stdexcept>

#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "runtime/simd.hpp"

namespace ridgekit {
namespace {

using simd::kLanes;

struct Boolean {
  std::uint8_t byte;
  explicit operator double() const { return byte != 0; }
};

template <class Scalar, bool Swapped = false>
double read(const char* at) {
  char bytes[sizeof(Scalar)];
  std::memcpy(bytes, at, sizeof bytes);
  if constexpr (Swapped) std::reverse(std::begin(bytes), std::end(bytes));
  Scalar value;
  std::memcpy(static_cast<void*>(&value), bytes, sizeof value);
  return static_cast<double>(value);
}

template <class Scalar, bool Swapped>
void copy_scalars(const ArrayView from, double* out, Index out_stride) {
  // Runs of a few columns keep column-major input to a few streams.
  const Index run = std::abs(from.col_stride) > std::abs(from.row_stride) ? 8 : from.cols;
  for (Index first = 0; first < from.cols; first += run) {
    const Index last = std::min(first + run, from.cols);
    for (Index i = 0; i < from.rows; ++i) {
      for (Index j = first; j < last; ++j) {
        out[i * out_stride + j] =
            read<Scalar, Swapped>(from.data + i * from.row_stride + j * from.col_stride);
      }
    }
  }
}

template <class Scalar>
void copy_column(const ArrayView from, double* out, Index out_stride) {
  for (Index i = 0; i < from.rows; ++i)
    out[i * out_stride] = read<Scalar>(from.data + i * from.row_stride);
}

// Requests the start of a row from memory.
class RowFetcher {
 public:
  explicit RowFetcher(const ArrayView& array)
      : array_(array),
        step_(ceil_div(Lookahead::kLine, std::max<Index>(1, std::abs(array.col_stride)))),
        last_(std::min(array.cols - 1, 16 * step_)) {}

  // GCC deletes a call that only prefetches, unless it is inlined first.
  RIDGEKIT_INLINE void operator()(Index pick) const {
    const char* const row = array_.data + pick * array_.row_stride;
    for (Index j = 0; j < last_; j += step_) __builtin_prefetch(row + j * array_.col_stride);
    __builtin_prefetch(row + last_ * array_.col_stride);
  }

 private:
  ArrayView array_;
  Index step_, last_;
};

template <class Scalar>
void copy_picked(const ArrayView from, std::span<const Index> picks, double* out, Index row_step,
                 Index col_step) {
  constexpr size_t kAhead = ArrayView::kRowsAhead;
  const RowFetcher fetch(from);
  for (size_t i = 0; i < picks.size(); ++i, out += row_step) {
    if (i + kAhead < picks.size()) fetch(picks[i + kAhead]);
    const char* const row = from.data + picks[i] * from.row_stride;
    for (Index j = 0; j < from.cols; ++j)
      out[j * col_step] = read<Scalar>(row + j * from.col_stride);
  }
}

template <class Scalar>
RIDGEKIT_INLINE simd::Vec load_as(const char* from) {
  if constexpr (std::is_same_v<Scalar, Boolean>)
    return simd::load<std::uint8_t>(from) != 0 ? simd::splat(1) : simd::Vec{};
  else
    return simd::load<Scalar>(from);
}

template <class Scalar>
void copy_contiguous_bytes(const ArrayView from, double* out, Index out_stride) {
  for (Index i = 0; i < from.rows; ++i, out += out_stride) {
    const char* row = from.data + i * from.row_stride;
    Index j = 0;
    for (; j + kLanes <= from.cols; j += kLanes) simd::store(out + j, load_as<Scalar>(row + j));
    for (; j < from.cols; ++j) out[j] = read<Scalar>(row + j);
  }
}

template <class Scalar>
void copy_contiguous_rows(const ArrayView from, double* out, Index out_stride) {
  constexpr int kUnrolled = 4;
  const Index head = (from.cols - 1) / (kUnrolled * kLanes) * (kUnrolled * kLanes);
  simd::with_constant<kUnrolled>(ceil_div(from.cols - head, kLanes), [&](auto n_vectors) {
    const Index last = head + (n_vectors - 1) * kLanes, rest = from.cols - last;
    const Index rows = from.rows, in_stride = from.row_stride, to_stride = out_stride, start = head;
    const char* row = from.data;
    double* to = out;
    const auto copy = [&](Index j) {
      simd::store(to + j, simd::load<Scalar>(row + j * sizeof(Scalar)));
    };
    for (Index i = 0; i < rows; ++i, row += in_stride, to += to_stride) {
      for (Index j = 0; j < start; j += kLanes) copy(j);
      constexpr int kWhole = n_vectors - 1;
      RIDGEKIT_UNROLL
      for (int v = 0; v < kWhole; ++v) copy(start + v * kLanes);
      simd::store_first(to + last, simd::load_first<Scalar>(row + last * sizeof(Scalar), rest),
                        rest);
    }
  });
}

template <class Scalar>
void copy_contiguous_columns(const ArrayView from, double* out, Index out_stride) {
  const Index whole = from.rows / kLanes * kLanes;
  for (Index j = 0; j < from.cols; j += kLanes) {
    const Index width = std::min<Index>(kLanes, from.cols - j);
    const char* columns[kLanes];
    for (Index c = 0; c < kLanes; ++c)
      columns[c] = from.data + (j + std::min(c, width - 1)) * from.col_stride;
    for (Index i = 0; i < whole; i += kLanes) {
      simd::Vec square[kLanes];
      RIDGEKIT_UNROLL
      for (int c = 0; c < kLanes; ++c) square[c] = load_as<Scalar>(columns[c] + i * sizeof(Scalar));
      simd::transpose(square);
      RIDGEKIT_UNROLL
      for (int r = 0; r < kLanes; ++r)
        simd::store_first(out + (i + r) * out_stride + j, square[r], width);
    }
  }
  if (whole < from.rows)
    copy_scalars<Scalar, false>(from.middle_rows(whole, from.rows - whole),
                                out + whole * out_stride, out_stride);
}

template <class Scalar>
void copy_as(const ArrayView& from, double* out, Index out_stride) {
  if (from.byte_swapped) return copy_scalars<Scalar, true>(from, out, out_stride);
  if constexpr (std::is_floating_point_v<Scalar>) {
    if (from.cols == 1 && out_stride == 1 && from.row_stride == sizeof(Scalar))
      return copy_contiguous_rows<Scalar>(from.transposed(), out, 0);
    if (from.cols == 1) return copy_column<Scalar>(from, out, out_stride);
    if (from.col_stride == sizeof(Scalar))
      return copy_contiguous_rows<Scalar>(from, out, out_stride);
    if (from.row_stride == sizeof(Scalar))
      return copy_contiguous_columns<Scalar>(from, out, out_stride);
  } else if constexpr (sizeof(Scalar) == 1) {
    if (from.col_stride == 1) return copy_contiguous_bytes<Scalar>(from, out, out_stride);
    if (from.row_stride == 1) return copy_contiguous_columns<Scalar>(from, out, out_stride);
  }
  copy_scalars<Scalar, false>(from, out, out_stride);
}

// A search reads this many values at a time, which stay in the cache.
constexpr Index kScannedValues = 8192;

}  // namespace

void LazyMatrix::copy_transposed(Index row, Index col, MatrixRef out) const {
  const Index step = round_up(ceil_div(1 << 14, out.rows()), kLanes);
  Matrix buffer(std::min(step, out.cols()), out.rows());
  for (Index first = 0; first < out.cols(); first += step) {
    auto part = buffer.topRows(std::min(step, out.cols() - first));
    copy_block(row + first, col, part);
    ArrayView(part).transposed().copy_to(out.data() + first, out.outerStride());
  }
}

const SparseMatrix& ArrayView::entries() const {
  if (!is_sparse()) throw std::logic_error("a sparse method was chosen for a dense matrix");
  return *lazy->entries();
}

void ArrayView::copy_to(double* out, Index out_stride) const {
  if (empty()) return;
  if (lazy) {
    Eigen::Map<Matrix, 0, Eigen::OuterStride<>> block(out, rows, cols, out_stride);
    return is_flipped ? lazy->copy_transposed(first_col, first_row, block)
                      : lazy->copy_block(first_row, first_col, block);
  }
  switch (type) {
      // clang-format off
    case ScalarType::float64: return copy_as<double>(*this, out, out_stride);
    case ScalarType::float32: return copy_as<float>(*this, out, out_stride);
    case ScalarType::float16: return copy_as<Eigen::half>(*this, out, out_stride);
    case ScalarType::int64: return copy_as<std::int64_t>(*this, out, out_stride);
    case ScalarType::int32: return copy_as<std::int32_t>(*this, out, out_stride);
    case ScalarType::int16: return copy_as<std::int16_t>(*this, out, out_stride);
    case ScalarType::int8: return copy_as<std::int8_t>(*this, out, out_stride);
    case ScalarType::uint64: return copy_as<std::uint64_t>(*this, out, out_stride);
    case ScalarType::uint32: return copy_as<std::uint32_t>(*this, out, out_stride);
    case ScalarType::uint16: return copy_as<std::uint16_t>(*this, out, out_stride);
    case ScalarType::uint8: return copy_as<std::uint8_t>(*this, out, out_stride);
    case ScalarType::boolean: return copy_as<Boolean>(*this, out, out_stride);
      // clang-format on
  }
}

void ArrayView::copy_to(float* out, Index out_stride) const {
  if (empty()) return;
  using Block = Eigen::Map<MatrixOf<float>, 0, Eigen::OuterStride<>>;
  if (is_native<float>() && col_stride == sizeof(float)) {
    for (Index i = 0; i < rows; ++i)
      std::memcpy(out + i * out_stride, data + i * row_stride, cols * sizeof(float));
    return;
  }
  // Through float64, in pieces that stay in the first cache level. A lazy matrix wants large ones.
  constexpr Index kPiece = 2048;
  double piece[kPiece];
  if (lazy) return void(Block(out, rows, cols, out_stride) = to_matrix().cast<float>());
  const Index width = std::min<Index>(cols, lies_by_rows() ? kPiece : 16),
              height = kPiece / std::bit_ceil(size_t(width));
  for (Index j = 0; j < cols; j += width) {
    for (Index i = 0; i < rows; i += height) {
      const ArrayView part = block(i, j, std::min(height, rows - i), std::min(width, cols - j));
      part.copy_to(piece, width);
      for (Index r = 0; r < part.rows; ++r) {
        float* to = out + (i + r) * out_stride + j;
        Index c = 0;
        for (; c + kLanes <= part.cols; c += kLanes)
          simd::store(to + c, simd::load(piece + r * width + c));
        for (; c < part.cols; ++c) to[c] = static_cast<float>(piece[r * width + c]);
      }
    }
  }
}

Matrix ArrayView::to_matrix() const {
  Matrix matrix = uninitialised(rows, cols);
  // Most of a large copy's time goes to page faults, which threads can share.
  constexpr Index kLeastSharedCopy = 1 << 19;
  if (lazy || matrix.size() < kLeastSharedCopy) {
    copy_to(matrix.data(), cols);
    return matrix;
  }
  parallel_ranges(rows, 8, threads_for(8.0 * matrix.size()), [&](Index, Index begin, Index end) {
    middle_rows(begin, end - begin).copy_to(matrix.data() + begin * cols, cols);
  });
  return matrix;
}

void ArrayView::announce(Lookahead& ahead) const {
  if (lazy) return lazy->announce(*this, ahead);
  const ArrayView runs = cols == 1 || row_stride < col_stride ? transposed() : *this;
  if (runs.col_stride <= 0 || runs.col_stride > Lookahead::kLine) return;
  const Index run_bytes = runs.cols * runs.col_stride;
  if (runs.row_stride == run_bytes) return ahead.add(data, run_bytes * runs.rows);
  // A run that starts inside a line ends in one more.
  for (Index run = 0; run < runs.rows; ++run) {
    const char* const start = data + run * runs.row_stride;
    ahead.add(start, run_bytes + reinterpret_cast<std::uintptr_t>(start) % Lookahead::kLine);
  }
}

double ArrayView::operator()(Index row, Index col) const {
  double value;
  block(row, col, 1, 1).copy_to(&value, 1);
  return value;
}

Vector ArrayView::diagonal() const {
  if (Vector own = is_whole_lazy() ? lazy->diagonal() : Vector(); own.size()) return own;
  return Vector::NullaryExpr(std::min(rows, cols), [&](Index i) { return (*this)(i, i); });
}

void ArrayView::mark_faults(Fault* faults) const {
  if (empty() || (lazy && lazy->mark_faults(*this, faults))) return;
  const Index step = std::min(rows, ceil_div(kScannedValues, cols));
  Matrix block(step, cols);
  for (Index first = 0; first < rows; first += step) {
    check_interrupt();
    const Index count = std::min(step, rows - first);
    middle_rows(first, count).copy_to(block.data(), cols);
    if (!has_non_finite(block.data(), count * cols)) continue;
    for (Index i = 0; i < count; ++i)
      faults[first + i] = std::max(faults[first + i], fault_of(&block(i, 0), cols));
  }
}

void ArrayView::visit_row(Index row, FunctionRef<void(Index, double)> visit) const {
  if (is_whole_lazy() && lazy->visit_row(row, visit)) return;
  const Matrix values = middle_rows(row, 1).to_matrix();
  for (Index j = 0; j < cols; ++j)
    if (values(j) != 0) visit(j, values(j));
}

std::optional<Entry> find_entry(const ArrayView& array, bool (*is_wanted)(double),
                                bool is_never_finite) {
  if (array.empty()) return {};
  const Index step = ceil_div(kScannedValues, array.cols);
  for (Index first = 0; first < array.rows; first += step) {
    check_interrupt();
    const Matrix block = array.middle_rows(first, std::min(step, array.rows - first)).to_matrix();
    if (is_never_finite && !has_non_finite(block.data(), block.size())) continue;
    const double *end = block.data() + block.size(),
                 *found = std::find_if(block.data(), end, is_wanted);
    const Index at = found - block.data();
    if (found != end) return Entry{first + at / array.cols, at % array.cols, *found};
  }
  return {};
}

void ArrayView::fetch_rows(std::span<const Index> picks) const {
  if (empty() || lazy) return;
  const RowFetcher fetch(*this);
  for (const Index pick : picks) fetch(pick);
}

void ArrayView::copy_rows_to(std::span<const Index> picks, double* out, Index row_step,
                             Index col_step) const {
  if (empty()) return;
  if (!lazy && !byte_swapped && type == ScalarType::float64)
    return copy_picked<double>(*this, picks, out, row_step, col_step);
  if (!lazy && !byte_swapped && type == ScalarType::float32)
    return copy_picked<float>(*this, picks, out, row_step, col_step);
  for (const Index pick : picks) {
    if (col_step == 1)
      middle_rows(pick, 1).copy_to(out, row_step);
    else
      middle_rows(pick, 1).transposed().copy_to(out, col_step);
    out += row_step;
  }
}

bool has_non_finite(const double* values, Index size) {
  using namespace simd;
  Vec zero_or_nan[2] = {};
  Index i = 0;
  for (; i + 2 * kLanes <= size; i += 2 * kLanes) {
    zero_or_nan[0] += load(values + i) * 0.0;
    zero_or_nan[1] += load(values + i + kLanes) * 0.0;
  }
  for (; i < size; i += kLanes)
    zero_or_nan[0] += load_first(values + i, std::min<Index>(kLanes, size - i)) * 0.0;
  return std::isnan(sum(zero_or_nan[0] + zero_or_nan[1]));
}

Fault fault_of(const double* values, Index size) {
  if (!has_non_finite(values, size)) return Fault::none;
  return Vector::Map(values, size).array().isInf().any() ? Fault::infinity : Fault::nan;
}

}  // namespace ridgekit

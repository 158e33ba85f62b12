#include "summary/narrow_sums.hpp"

#include "runtime/parallel.hpp"
#include "runtime/short_rows.hpp"

namespace ridgekit {
namespace {

using simd::kLanes;
using simd::Vec;

// The products of two panels of this many columns fit in the registers.
constexpr int kNarrowPanel = simd::kRegisters == 32 ? 5 : 3;
// Past this, tiles along the rows waste less on padding than these do on turning the rows.
constexpr Index kMostNarrowColumns = 4 * kLanes - 3;
// Fewer rows than this for each column do not repay adding up the lanes of every product.
constexpr Index kLeastRowsPerColumn = 12;
// A chunk of this many values stays in the first cache level.
constexpr Index kChunkValues = 4096, kMostChunkRows = 512;

// The sums of one panel of columns with itself.
template <int Columns>
struct PanelTotals {
  // `load(column)` gives the next vector of a column, and `keep` is shown it centred and weighted.
  template <bool IsWeighted, class Load, class Keep>
  RIDGEKIT_INLINE void add(const double* const* columns, const double* origin, Vec weight,
                           const Load& load, const Keep& keep) {
    Vec values[Columns];
    RIDGEKIT_UNROLL
    for (int j = 0; j < Columns; ++j) {
      values[j] = load(columns[j]) - origin[j];
      const Vec weighted = IsWeighted ? weight * values[j] : values[j];
      keep(j, values[j], weighted, IsWeighted);
      linear[j] += weighted;
      RIDGEKIT_UNROLL
      for (int i = 0; i <= j; ++i) products[i][j] = simd::fma(values[i], weighted, products[i][j]);
    }
  }

  Vec linear[Columns] = {}, products[Columns][Columns] = {};
};

class NarrowSums {
 public:
  NarrowSums(const RowSource& source, const Vector& origin, Index n_leading, Index n_rows)
      : height(std::min({kMostChunkRows, simd::padded(kChunkValues / source.n_columns()),
                         simd::padded(n_rows)})),
        stored_(*source.stored()),
        origin_(origin.data()),
        q_(source.n_columns()),
        n_leading_(n_leading),
        buffer_(q_ + 1 + kNarrowPanel, height + kLanes),
        totals_(Matrix::Zero(q_ + 1, q_ * kLanes)) {
    for (const ArrayView* part : {&stored_.x, &stored_.y})
      if (is_turned(*part)) work_ += kTurningWork * ceil_div(part->cols, kLanes);
    work_ += kCentringWork * q_;
    for (Index i = 0; i < n_leading; i += kNarrowPanel)
      work_ += kNarrowPanel * std::max<Index>(q_ - i - kNarrowPanel, 0);
  }

  void add(Index first, Index count, ColumnSums& sums) {
    count_ = count;
    bytes_per_work_ = Lookahead::kLine * kLanes * upcoming.n_lines / (work_ * count);
    find_columns(stored_.x.middle_rows(first, count), 0);
    find_columns(stored_.y.middle_rows(first, count), stored_.x.cols);
    if (stored_.weights.empty()) {
      sums.total_weight += count;
      sums.n_samples += count;
    } else {
      find_columns(stored_.weights.middle_rows(first, count), q_);
      add_weights(sums);
    }
    if (q_ <= kNarrowPanel)
      return simd::with_constant<kNarrowPanel>(q_, [&](auto size) { add_panel<size, false>(0); });
    // From the last panel back, so that each finds the later ones centred.
    for (Index i = (q_ - 1) / kNarrowPanel * kNarrowPanel; i >= 0; i -= kNarrowPanel) {
      simd::with_constant<kNarrowPanel>(q_ - i, [&](auto size) { add_panel<size, true>(i); });
      for (Index j = i + kNarrowPanel; j < q_ && i < n_leading_; j += kNarrowPanel)
        simd::with_constant<kNarrowPanel>(q_ - j, [&](auto size) { add_between<size>(i, j); });
    }
  }

  void finish(ColumnSums& sums, MatrixRef products) {
    const auto sum = [&](Index i, Index j) { return simd::sum(simd::load(total(i, j))); };
    for (Index j = 0; j < q_; ++j) {
      sums.linear[j] += sum(q_, j);
      sums.squares[j] += sum(j, j);
      for (Index i = 0; i <= j && i < n_leading_; ++i) products(i, j) += sum(i, j);
    }
  }

  const Index height;  // of a chunk
  Lookahead upcoming;

 private:
  // In multiply-adds, for a vector of rows: turning a square of values, and a column of a panel.
  static constexpr int kTurningWork = 4 * kLanes, kCentringWork = 5;

  static bool is_turned(const ArrayView& part) {
    return part.cols > 1 && ((part.is_native() && part.col_stride == sizeof(double)) ||
                             (part.is_native<float>() && part.col_stride == sizeof(float)));
  }

  double* weighted_panel(Index first) { return &buffer_(columns_[q_] ? q_ + 1 : first, 0); }
  double* total(Index i, Index j) { return &totals_(i, j * kLanes); }
  RIDGEKIT_INLINE static void add_to(double* at, Vec value) {
    simd::store(at, simd::load(at) + value);
  }
  // Of a loop over the chunk whose steps do this much work.
  Lookahead::Pace pace_for(double work) const { return Lookahead::Pace(work * bytes_per_work_); }

  // For contiguous rows. Returns how many it has done.
  template <class Scalar>
  Index turn_rows(const ArrayView part, double* columns) {
    const Index whole = part.rows / kLanes * kLanes, stride = buffer_.cols();
    const bool is_announced = q_ > kNarrowPanel;
    Lookahead::Cursor cursor = upcoming.cursor;
    const Lookahead::Pace pace = pace_for(kTurningWork);
    for (Index first = 0; first < part.cols; first += kLanes, columns += kLanes * stride) {
      const Index width = std::min<Index>(kLanes, part.cols - first);
      const char* rows = part.data + first * sizeof(Scalar);
      for (Index i = 0; i < whole; i += kLanes, rows += kLanes * part.row_stride) {
        is_announced ? cursor.fetch(pace) : fetch_short_rows(rows, part.row_stride);
        Vec square[kLanes];
        RIDGEKIT_UNROLL
        for (int r = 0; r < kLanes; ++r)
          square[r] = simd::load_first<Scalar>(rows + r * part.row_stride, width);
        simd::transpose(square);
        RIDGEKIT_UNROLL
        for (int j = 0; j < kLanes; ++j)
          if (j < width) simd::store(columns + j * stride + i, square[j]);
      }
    }
    upcoming.cursor = cursor;
    return whole;
  }

  // Points at each column of `part` as contiguous float64: where it lies, or else in the buffer.
  void find_columns(const ArrayView& part, Index first) {
    const bool in_place = part.is_native() && part.row_stride == sizeof(double);
    for (Index j = 0; j < part.cols; ++j)
      columns_[first + j] = in_place
                                ? reinterpret_cast<const double*>(part.data + j * part.col_stride)
                                : &buffer_(first + j, 0);
    if (in_place) return;
    double* const into = &buffer_(first, 0);
    if (part.cols == 1) return part.copy_to(into, 1);
    const Index done = !is_turned(part)   ? 0
                       : part.is_native() ? turn_rows<double>(part, into)
                                          : turn_rows<float>(part, into);
    if (done < part.rows)
      part.middle_rows(done, part.rows - done).transposed().copy_to(into + done, buffer_.cols());
  }

  // A negative weight makes the total NaN, which the caller then explains.
  void add_weights(ColumnSums& sums) const {
    Vec total{}, n_positive{};
    for (Index i = 0; i < count_; i += kLanes) {
      const Vec weight = simd::load_first(columns_[q_] + i, std::min<Index>(kLanes, count_ - i));
      total += weight < 0 ? simd::splat(kNaN) : weight;
      n_positive += weight > 0 ? simd::splat(1) : Vec{};
    }
    sums.total_weight += simd::sum(total);
    sums.n_samples += static_cast<Index>(simd::sum(n_positive));
  }

  // If it `Keeps` them, it leaves its columns centred in the buffer, and in weighted_panel().
  template <int Columns, bool Keeps>
  __attribute__((noinline)) void add_panel(Index first) {
    PanelTotals<Columns> totals;
    const double *columns[Columns], *const weights = columns_[q_];
    double origin[Columns];
    RIDGEKIT_UNROLL
    for (int j = 0; j < Columns; ++j)
      columns[j] = columns_[first + j], origin[j] = origin_[first + j];
    double *const centred = &buffer_(first, 0), *const weighted = weighted_panel(first);
    const Index count = count_, stride = buffer_.cols();
    Lookahead::Cursor cursor = upcoming.cursor;
    const Lookahead::Pace pace = pace_for(kCentringWork * Columns);
    Index i = 0;
    const auto keep = [&](int j, Vec value, Vec with_weight, bool differs)
                          __attribute__((always_inline)) {
                            if (!Keeps) return;
                            if (j == 0) cursor.fetch(pace);
                            simd::store(centred + j * stride + i, value);
                            if (differs) simd::store(weighted + j * stride + i, with_weight);
                          };
    const auto load_whole = [&](const double* column) { return simd::load(column + i); };
    for (; weights && i + kLanes <= count; i += kLanes)
      totals.template add<true>(columns, origin, load_whole(weights), load_whole, keep);
    for (; i + kLanes <= count; i += kLanes)
      totals.template add<false>(columns, origin, Vec{}, load_whole, keep);
    const auto load_rest = [&](const double* column) {
      return simd::load_first(column + i, count - i);
    };
    const Vec ones = simd::splat(1);
    if (i < count)
      totals.template add<true>(columns, origin,
                                weights ? load_rest(weights) : simd::load_first(&ones, count - i),
                                load_rest, keep);
    upcoming.cursor = cursor;
    double* const own = total(first, first);
    const Index step = totals_.cols(), to_linear = (q_ - first) * step;
    RIDGEKIT_UNROLL
    for (int j = 0; j < Columns; ++j) {
      add_to(own + to_linear + j * kLanes, totals.linear[j]);
      RIDGEKIT_UNROLL
      for (int r = 0; r <= j; ++r) add_to(own + r * step + j * kLanes, totals.products[r][j]);
    }
  }

  // The products of the panel that was added last, which starts at `row`, with a later one.
  template <int Columns>
  __attribute__((noinline)) void add_between(Index row, Index col) {
    const double *left = weighted_panel(row), *right = &buffer_(col, 0);
    const Index stride = buffer_.cols();
    Lookahead::Cursor cursor = upcoming.cursor;
    const Lookahead::Pace pace = pace_for(kNarrowPanel * Columns);
    Vec tile[Columns][kNarrowPanel] = {};
    for (const double* const end = left + count_; left < end; left += kLanes, right += kLanes) {
      cursor.fetch(pace);
      Vec weighted[kNarrowPanel];
      RIDGEKIT_UNROLL
      for (int r = 0; r < kNarrowPanel; ++r) weighted[r] = simd::load(left + r * stride);
      RIDGEKIT_UNROLL
      for (int j = 0; j < Columns; ++j) {
        const Vec value = simd::load(right + j * stride);
        RIDGEKIT_UNROLL
        for (int r = 0; r < kNarrowPanel; ++r)
          tile[j][r] = simd::fma(weighted[r], value, tile[j][r]);
      }
    }
    upcoming.cursor = cursor;
    double* const own = total(row, col);
    const Index step = totals_.cols();
    RIDGEKIT_UNROLL
    for (int at = 0; at < Columns * kNarrowPanel; ++at)
      add_to(own + at / Columns * step + at % Columns * kLanes, tile[at % Columns][at / Columns]);
  }

  const StoredRows stored_;
  const double* const origin_;
  const Index q_, n_leading_;
  double work_ = 0, bytes_per_work_ = 0;  // of a step through all the loops, and to fetch
  Index count_ = 0;
  // A row for each column, one for the weights, and some for a weighted panel.
  Matrix buffer_;
  // A vector for each product of two columns, and in the last row for each column's sum.
  Matrix totals_;
  const double* columns_[kMostNarrowColumns + 1] = {};  // the weights come last, if there are any
};

}  // namespace

bool is_narrow(const RowSource& source, Index n_leading) {
  const Index q = source.n_columns();
  const auto stored = source.stored();
  if (!stored) return false;
  if (q <= kNarrowPanel) return true;
  // Tiles along the rows waste nothing on those that fill their vectors, and read them in place.
  const bool fills_tiles = q >= 3 * kLanes - 1 && simd::padded(q) <= q + 1 &&
                           stored->x.is_native() && stored->x.col_stride == sizeof(double);
  return q <= kMostNarrowColumns && !fills_tiles && n_leading > 0 &&
         source.n_rows >= kLeastRowsPerColumn * q;
}

void add_narrow_sums(const RowSource& source, const Vector& origin, Index begin, Index end,
                     ColumnSums& sums, MatrixRef products) {
  NarrowSums narrow(source, origin, products.rows(), end - begin);
  for (Index first = begin, chunk = 1; first < end; first += narrow.height, ++chunk) {
    if (chunk % 64 == 0) check_interrupt();
    const Index next = std::min(first + narrow.height, end);
    narrow.upcoming.clear();
    if (source.n_columns() > kNarrowPanel && next < end)
      source.announce(next, std::min(narrow.height, end - next), narrow.upcoming);
    narrow.add(first, next - first, sums);
  }
  narrow.finish(sums, products);
}

}  // namespace ridgekit

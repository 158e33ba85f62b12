#include "summary/narrow_sums.hpp"

#include "runtime/parallel.hpp"
#include "runtime/short_rows.hpp"

namespace ridgekit {
namespace {

using simd::kLanes;
using simd::Vec;

// Up to this many columns, their sums and products fit in the registers.
constexpr int kMostNarrowColumns = simd::kRegisters == 32 ? 5 : 3;
// Converted columns of this length stay in the first cache level.
constexpr Index kNarrowRows = 512;

// For contiguous rows that are shorter than a vector. Returns how many it has done.
template <class Scalar>
Index transpose_short_rows(const ArrayView part, double* columns) {
  constexpr int kKept = std::min(kLanes, kMostNarrowColumns);
  const Index whole = part.rows / kLanes * kLanes;
  for (Index i = 0; i < whole; i += kLanes) {
    fetch_short_rows(part.data + i * part.row_stride, part.row_stride);
    Vec square[kLanes];
    RIDGEKIT_UNROLL
    for (int r = 0; r < kLanes; ++r)
      square[r] = simd::load_first<Scalar>(part.data + (i + r) * part.row_stride, part.cols);
    simd::transpose(square);
    RIDGEKIT_UNROLL
    for (int j = 0; j < kKept; ++j)
      if (j < part.cols) simd::store(columns + j * kNarrowRows + i, square[j]);
  }
  return whole;
}

// Points at each column of `part` as contiguous float64: where it lies, or else in `buffer`.
void find_columns(const ArrayView& part, double* buffer, const double** columns) {
  const bool in_place = part.is_native() && part.row_stride == sizeof(double);
  for (Index j = 0; j < part.cols; ++j)
    columns[j] = in_place ? reinterpret_cast<const double*>(part.data + j * part.col_stride)
                          : buffer + j * kNarrowRows;
  if (in_place) return;
  if (part.lazy) return part.transposed().copy_to(buffer, kNarrowRows);
  Index done = 0;
  if (part.cols > 1 && part.cols < kLanes && !part.byte_swapped) {
    if (part.type == ScalarType::float64 && part.col_stride == sizeof(double))
      done = transpose_short_rows<double>(part, buffer);
    if (part.type == ScalarType::float32 && part.col_stride == sizeof(float))
      done = transpose_short_rows<float>(part, buffer);
  }
  for (Index j = 0; j < part.cols; ++j)
    part.block(done, j, part.rows - done, 1).copy_to(buffer + j * kNarrowRows + done, 1);
}

template <int Columns>
struct LaneTotals {
  // `load(column)` gives the next vector of a column.
  template <bool IsWeighted, class Load>
  RIDGEKIT_INLINE void add(const double* const* columns, const double* origin, Vec weight,
                           const Load& load) {
    Vec values[Columns];
    RIDGEKIT_UNROLL
    for (int j = 0; j < Columns; ++j) {
      values[j] = load(columns[j]) - origin[j];
      const Vec weighted = IsWeighted ? weight * values[j] : values[j];
      linear[j] += weighted;
      RIDGEKIT_UNROLL
      for (int i = 0; i <= j; ++i) products[i][j] = simd::fma(values[i], weighted, products[i][j]);
    }
  }

  Vec linear[Columns] = {}, products[Columns][Columns] = {};
};

// `weights` is null if all are 1.
template <int Columns>
void add_narrow_block(const double* const* columns, const double* weights, Index count,
                      const double* origin, ColumnSums& sums, MatrixRef products) {
  LaneTotals<Columns> totals;
  Index first = 0;
  const auto load_whole = [&](const double* column) { return simd::load(column + first); };
  for (; weights && first + kLanes <= count; first += kLanes)
    totals.template add<true>(columns, origin, load_whole(weights), load_whole);
  for (; first + kLanes <= count; first += kLanes)
    totals.template add<false>(columns, origin, Vec{}, load_whole);
  const auto load_rest = [&](const double* column) {
    return simd::load_first(column + first, count - first);
  };
  const Vec ones = simd::splat(1);
  if (first < count)
    totals.template add<true>(columns, origin,
                              weights ? load_rest(weights) : simd::load_first(&ones, count - first),
                              load_rest);
  RIDGEKIT_UNROLL
  for (int j = 0; j < Columns; ++j) {
    sums.linear[j] += simd::sum(totals.linear[j]);
    sums.squares[j] += simd::sum(totals.products[j][j]);
    RIDGEKIT_UNROLL
    for (int i = 0; i <= j; ++i)
      if (i < products.rows()) products(i, j) += simd::sum(totals.products[i][j]);
  }
}

// A negative weight makes the total NaN, which the caller then explains.
void add_narrow_weights(const double* weights, Index count, ColumnSums& sums) {
  Vec total{}, n_positive{};
  for (Index i = 0; i < count; i += kLanes) {
    const Vec weight = simd::load_first(weights + i, std::min<Index>(kLanes, count - i));
    total += weight < 0 ? simd::splat(kNaN) : weight;
    n_positive += weight > 0 ? simd::splat(1) : Vec{};
  }
  sums.total_weight += simd::sum(total);
  sums.n_samples += static_cast<Index>(simd::sum(n_positive));
}

}  // namespace

bool is_narrow(const RowSource& source) {
  return source.n_columns() <= kMostNarrowColumns && source.stored();
}

void add_narrow_sums(const RowSource& source, const Vector& origin, Index begin, Index end,
                     ColumnSums& sums, MatrixRef products) {
  const StoredRows stored = *source.stored();
  const Index p = source.n_features, q = source.n_columns();
  alignas(Vec) double buffer[(kMostNarrowColumns + 1) * kNarrowRows];
  for (Index first = begin; first < end; first += kNarrowRows) {
    if (first / kNarrowRows % 64 == 63) check_interrupt();
    const Index count = std::min(kNarrowRows, end - first);
    const double *columns[kMostNarrowColumns], *weights = nullptr;
    find_columns(stored.x.middle_rows(first, count), buffer, columns);
    find_columns(stored.y.middle_rows(first, count), buffer + p * kNarrowRows, columns + p);
    if (stored.weights.empty()) {
      sums.total_weight += count;
      sums.n_samples += count;
    } else {
      find_columns(stored.weights.middle_rows(first, count), buffer + q * kNarrowRows, &weights);
      add_narrow_weights(weights, count, sums);
    }
    simd::with_constant<kMostNarrowColumns>(q, [&](auto n_columns) {
      add_narrow_block<n_columns>(columns, weights, count, origin.data(), sums, products);
    });
  }
}

}  // namespace ridgekit

#include "summary/row_source.hpp"

#include "linalg/product.hpp"
#include "runtime/parallel.hpp"
#include "runtime/simd.hpp"
#include "runtime/stage.hpp"

namespace ridgekit {
namespace {

using simd::kLanes;
using simd::Vec;

struct Strip {
  double* values;
  Index stride, n_rows;
  const double *roots, *origin;
  double *linear, *squares;
  Lookahead& ahead;
  Lookahead::Pace pace;
};

// load(i, v) gives vector v of row i.
template <int Vectors, class Load>
void centre_strip(const Strip strip, const Load load) {
  Lookahead::Cursor cursor = strip.ahead.cursor;
  Vec point[Vectors], first[Vectors] = {}, second[Vectors] = {};
  RIDGEKIT_UNROLL
  for (int v = 0; v < Vectors; ++v) point[v] = simd::load(strip.origin + v * kLanes);
  for (Index i = 0; i < strip.n_rows; ++i) {
    cursor.fetch(strip.pace);
    const Vec root = simd::splat(strip.roots ? strip.roots[i] : 1);
    RIDGEKIT_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const Vec value = (load(i, v) - point[v]) * root;
      simd::store(strip.values + i * strip.stride + v * kLanes, value);
      first[v] = simd::fma(value, root, first[v]);
      second[v] = simd::fma(value, value, second[v]);
    }
  }
  strip.ahead.cursor = cursor;
  RIDGEKIT_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    simd::store(strip.linear + v * kLanes, simd::load(strip.linear + v * kLanes) + first[v]);
    simd::store(strip.squares + v * kLanes, simd::load(strip.squares + v * kLanes) + second[v]);
  }
}

// The strip of [x, y] that starts at this column.
template <int Vectors>
void centre_strip(const Strip& strip, const ArrayView& x, const ArrayView& y, Index column) {
  const char* const in_x = x.data + column * Index{sizeof(double)};
  const char* const in_y = y.data + (column - x.cols) * Index{sizeof(double)};
  const Index x_stride = x.row_stride, y_stride = y.row_stride;
  if (column + Vectors * kLanes <= x.cols)
    return centre_strip<Vectors>(
        strip, [=](Index i, int v) { return simd::load(in_x + i * x_stride + v * sizeof(Vec)); });
  simd::LaneRange of_x[Vectors], of_y[Vectors];
  for (int v = 0; v < Vectors; ++v) {
    const Index edge = x.cols - column - v * kLanes;
    of_x[v] = {0, edge};
    of_y[v] = {edge, edge + y.cols};
  }
  centre_strip<Vectors>(strip, [=](Index i, int v) {
    return of_y[v].load(in_y + i * y_stride + v * sizeof(Vec),
                        of_x[v].load(in_x + i * x_stride + v * sizeof(Vec), Vec{}));
  });
}

bool has_plain_rows(const ArrayView& array) {
  return !array.empty() && array.is_native() &&
         (array.cols == 1 || array.col_stride == sizeof(double));
}

// A stride of many cache lines times two would map all rows to a few cache sets.
Index row_stride_for(Index n_columns) {
  const Index stride = simd::padded(n_columns);
  return stride % 32 == 0 && stride > 32 ? stride + 8 : stride;
}

}  // namespace

std::string RowSource::column_name(Index column) const { return column < n_features ? "X" : "Y"; }

ColumnSums::ColumnSums(Index n_columns)
    : linear(Vector::Zero(simd::padded(n_columns))), squares(linear) {}

void ColumnSums::count_and_take_roots(double* weights, Index count) {
  if (!weights) {
    total_weight += count;
    n_samples += count;
    return;
  }
  Vec total{}, n_positive{};
  for (Index i = 0; i < count; i += kLanes) {
    const Vec weight = simd::load_first(weights + i, std::min<Index>(kLanes, count - i));
    total += weight;
    n_positive += weight > 0 ? simd::splat(1) : Vec{};
    simd::store(weights + i, simd::sqrt(weight));
  }
  total_weight += simd::sum(total);
  n_samples += static_cast<Index>(simd::sum(n_positive));
}

void centre_columns(const ArrayView& x, const ArrayView& y, const double* roots,
                    const Vector& origin, Index first, ColumnSums& sums, MatrixRef out) {
  constexpr Index kWhole = 6 * kLanes;
  Lookahead none;
  const auto strip_at = [&](const double* point, Index j) {
    return Strip{&out(0, j),
                 out.outerStride(),
                 out.rows(),
                 roots,
                 point,
                 &sums.linear[first + j],
                 &sums.squares[first + j],
                 none,
                 Lookahead::Pace(0)};
  };
  const auto centre_in_place = [&]<class Stored>(Stored) {
    if (x.cols != kWhole || !x.is_native<Stored>() || x.col_stride != sizeof(Stored)) return false;
    centre_strip<kWhole / kLanes>(
        strip_at(&origin[first], 0), [data = x.data, stride = x.row_stride](Index i, int v) {
          constexpr Index kRowsAhead = 16;
          __builtin_prefetch(data + (i + kRowsAhead) * stride + v * kLanes * sizeof(Stored));
          return simd::load<Stored>(data + i * stride + v * kLanes * sizeof(Stored));
        });
    return true;
  };
  if (centre_in_place(double{}) || centre_in_place(float{})) return;
  x.copy_to(out.data(), out.outerStride());
  y.copy_to(out.data() + x.cols, out.outerStride());
  // The padding must stay zero, although the source may have further columns.
  Vector point = Vector::Zero(simd::padded(out.cols()));
  point.head(out.cols()) = origin.segment(first, out.cols());
  const ArrayView copied(out.data(), out.rows(), point.size(), out.outerStride(), 1);
  for (Index j = 0; j < point.size(); j += 3 * kLanes)
    simd::with_constant<3>((point.size() - j) / kLanes, [&](auto n_vectors) {
      centre_strip<n_vectors>(strip_at(&point[j], j), copied, copied, j);
    });
}

RowBlock::RowBlock(const RowSource& source, Index most_rows)
    : source_(source),
      values_(std::min(most_rows, source.n_rows), row_stride_for(source.n_columns())),
      weights_(simd::padded(values_.rows())) {
  if (source.n_columns() % kLanes == 0) return;
  for (Index i = 0; i < values_.rows(); ++i)
    simd::store(&values_(i, source.n_columns() / kLanes * kLanes), Vec{});
}

void RowBlock::read(Index first, Index count) {
  count_ = count;
  is_weighted_ = source_.read(first, rows(), weights_.data());
}

void RowBlock::for_each_range(Index begin, Index end, FunctionRef<void(Index, Index)> visit) {
  const Index step = values_.rows();
  Stage stage("rows", end - begin);
  for (Index first = begin, unchecked = 0; first < end; first += step) {
    if ((unchecked += values_.size()) > 30'000) {
      check_interrupt();
      unchecked = 0;
    }
    upcoming.clear();
    if (const Index next = first + step; next < end)
      source_.announce(next, std::min(step, end - next), upcoming);
    visit(first, std::min(step, end - first));
    stage.advance(step);
  }
}

void RowBlock::for_each(Index begin, Index end, FunctionRef<void(Index)> visit) {
  for_each_range(begin, end, [&](Index first, Index count) {
    read(first, count);
    visit(first);
  });
}

void RowBlock::for_each_centred(Index begin, Index end, const Vector& origin, ColumnSums& sums,
                                FunctionRef<void()> visit) {
  const auto stored = source_.stored();
  const bool in_place = stored && source_.n_columns() <= kWidestInPlace &&
                        has_plain_rows(stored->x) && has_plain_rows(stored->y);
  for_each_range(begin, end, [&](Index first, Index count) {
    if (in_place) {
      count_ = count;
      is_weighted_ = !stored->weights.empty();
      stored->weights.middle_rows(first, count).copy_to(weights_.data(), 1);
      centre_from(stored->x.middle_rows(first, count), stored->y.middle_rows(first, count), origin,
                  sums);
    } else {
      read(first, count);
      centre_and_weigh(origin, sums);
    }
    visit();
  });
}

void RowBlock::subtract(const Vector& point) {
  for (Index i = 0; i < count_; ++i) values_.row(i).head(point.size()) -= point;
}

void RowBlock::centre_and_weigh(const Vector& origin, ColumnSums& sums) {
  centre_from(values_, values_, origin, sums);
}

void RowBlock::centre_from(const ArrayView& x, const ArrayView& y, const Vector& origin,
                           ColumnSums& sums) {
  sums.count_and_take_roots(is_weighted_ ? weights_.data() : nullptr, count_);
  // Memory should stay busy here too; the products fetch the rest.
  const Index n_fetched = upcoming.n_lines / 5;
  const double bytes_per_vector =
      double(Lookahead::kLine * kLanes * n_fetched) / std::max<Index>(1, count_ * origin.size());
  upcoming.n_lines -= n_fetched;
  constexpr int kMostVectors = 4;
  for (Index j = 0; j < origin.size(); j += kMostVectors * kLanes) {
    simd::with_constant<kMostVectors>((origin.size() - j) / kLanes, [&](auto n_vectors) {
      centre_strip<n_vectors>(
          {&values_(0, j), values_.cols(), count_, is_weighted_ ? weights_.data() : nullptr,
           origin.data() + j, &sums.linear[j], &sums.squares[j], upcoming,
           Lookahead::Pace(bytes_per_vector * n_vectors)},
          x, y, j);
    });
  }
  is_weighted_ = false;
}

Index block_rows_for(Index n_columns, Index n_leading) {
  if (n_leading == 0 && n_columns >= 512) return 8;
  if (n_columns > 4096)
    return std::clamp<Index>(round_up((4 << 20) / n_columns, 8), 8,
                             n_leading > kWidestInPlace ? 256 : 16);
  if (n_leading > kWidestInPlace) return n_leading > 600 ? 256 : 128;
  return n_columns > 400 ? 32 : n_columns > 32 ? 64 : 128;
}

Index threads_for_pass(const RowSource& source, double work_per_value) {
  return threads_for(double(source.n_rows) * simd::padded(source.n_columns()) *
                     (8 + work_per_value));
}

}  // namespace ridgekit

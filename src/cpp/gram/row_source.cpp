#include "gram/row_source.hpp"

#include "linalg/product.hpp"
#include "runtime/parallel.hpp"
#include "runtime/simd.hpp"

namespace ridgekit {
namespace {

using simd::kLanes;
using simd::Vec;

template <int Vectors>
void centre_strip(double* values, Index stride, Index n_rows, const double* roots,
                  const double* origin, double* linear, double* squares, Lookahead& ahead,
                  Lookahead::Pace pace) {
  Lookahead::Cursor cursor = ahead.cursor;
  Vec point[Vectors], first[Vectors] = {}, second[Vectors] = {};
  RIDGEKIT_UNROLL
  for (int v = 0; v < Vectors; ++v) point[v] = simd::load(origin + v * kLanes);
  for (Index i = 0; i < n_rows; ++i, values += stride) {
    cursor.fetch(pace);
    const Vec root = simd::splat(roots ? roots[i] : 1);
    RIDGEKIT_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const Vec value = (simd::load(values + v * kLanes) - point[v]) * root;
      simd::store(values + v * kLanes, value);
      first[v] = simd::fma(value, root, first[v]);
      second[v] = simd::fma(value, value, second[v]);
    }
  }
  ahead.cursor = cursor;
  RIDGEKIT_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    simd::store(linear + v * kLanes, simd::load(linear + v * kLanes) + first[v]);
    simd::store(squares + v * kLanes, simd::load(squares + v * kLanes) + second[v]);
  }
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

void RowBlock::for_each(Index begin, Index end, FunctionRef<void(Index)> visit) {
  const Index step = values_.rows();
  for (Index first = begin, unchecked = 0; first < end; first += step) {
    if ((unchecked += values_.size()) > 30'000) {
      check_interrupt();
      unchecked = 0;
    }
    read(first, std::min(step, end - first));
    upcoming.clear();
    if (const Index next = first + step; next < end)
      source_.announce(next, std::min(step, end - next), upcoming);
    visit(first);
  }
}

void RowBlock::subtract(const Vector& point) {
  for (Index i = 0; i < count_; ++i) values_.row(i).head(point.size()) -= point;
}

void RowBlock::centre_and_weigh(const Vector& origin, ColumnSums& sums) {
  if (is_weighted_) {
    Vec total{}, n_positive{};
    for (Index i = 0; i < count_; i += kLanes) {
      const Vec weight = simd::load_first(&weights_[i], std::min<Index>(kLanes, count_ - i));
      total += weight;
      n_positive += weight > 0 ? simd::splat(1) : Vec{};
      simd::store(&weights_[i], simd::sqrt(weight));
    }
    sums.total_weight += simd::sum(total);
    sums.n_samples += static_cast<Index>(simd::sum(n_positive));
  } else {
    sums.total_weight += count_;
    sums.n_samples += count_;
  }
  // Memory should stay busy here too; the products fetch the rest.
  const Index n_fetched = upcoming.n_lines / 3;
  const double bytes_per_vector =
      double(Lookahead::kLine * kLanes * n_fetched) / std::max<Index>(1, count_ * origin.size());
  upcoming.n_lines -= n_fetched;
  constexpr int kMostVectors = 4;
  for (Index j = 0; j < origin.size(); j += kMostVectors * kLanes) {
    simd::with_constant<kMostVectors>((origin.size() - j) / kLanes, [&](auto n_vectors) {
      centre_strip<n_vectors>(&values_(0, j), values_.cols(), count_,
                              is_weighted_ ? weights_.data() : nullptr, origin.data() + j,
                              &sums.linear[j], &sums.squares[j], upcoming,
                              Lookahead::Pace(bytes_per_vector * n_vectors));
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

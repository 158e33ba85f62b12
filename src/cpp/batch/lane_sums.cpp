#include "batch/lane_sums.hpp"

#include <array>

namespace ridgekit {
namespace {

using simd::Vec;
using Lines = std::span<const char* const>;

constexpr int kRows = simd::kRegisters == 32 ? 4 : 3, kCols = simd::kRegisters == 32 ? 6 : 4;

// sums(r, c) += a[r] b[c] over the rows of z. On the diagonal, only for c >= r.
template <int Rows, int Cols, bool OnDiagonal>
void add_lane_tile(const Vec* a, const Vec* b, Index width, Index count, Vec* sums, Index stride,
                   Lines upcoming) {
  Vec tile[Rows][Cols];
  const auto each = [&](const auto& visit) __attribute__((always_inline)) {
    RIDGEKIT_UNROLL
    for (int c = 0; c < Cols; ++c) {
      RIDGEKIT_UNROLL
      for (int r = 0; r < Rows; ++r)
        if (!OnDiagonal || c >= r) visit(r, c);
    }
  };
  each([&](int r, int c) { tile[r][c] = sums[r * stride + c]; });
  const char* const* line = upcoming.data();
  const char* const* const end = line + upcoming.size();
  const Index per_row = ceil_div(std::ssize(upcoming), count);
  for (Index i = 0; i < count; ++i, a += width, b += width) {
    for (const auto stop = line + std::min(per_row, end - line); line != stop;)
      __builtin_prefetch(*line++, 0, 2);
    each([&](int r, int c) { tile[r][c] = simd::fma(a[r], b[c], tile[r][c]); });
  }
  each([&](int r, int c) { sums[r * stride + c] = tile[r][c]; });
}

constexpr auto kLaneTiles = []<int... Shape>(std::integer_sequence<int, Shape...>) {
  return std::array{&add_lane_tile<Shape / 2 / kCols + 1, Shape / 2 % kCols + 1, Shape % 2>...};
}(std::make_integer_sequence<int, 2 * kRows * kCols>{});

}  // namespace

LaneSums::LaneSums(const SumsLayout& layout, bool centre, bool omit_nan)
    : chunk_rows(layout.width > 12 ? 16 : 32),
      x(chunk_rows * layout.p),
      y(chunk_rows * layout.k),
      weights(chunk_rows),
      sums(layout.size()),
      layout_(layout),
      centre_(centre),
      omit_nan_(omit_nan),
      z_(chunk_rows * layout.width) {}

void LaneSums::clear() {
  for (Index i = 0; i <= layout_.origin_row(); ++i)
    for (Index j = i <= layout_.p ? i : 0; j < layout_.width; ++j)
      sums[i * layout_.stride + j] = Vec{};
}

void LaneSums::drop_missing(Index count) {
  const Index p = layout_.p, k = layout_.k;
  for (Index i = 0; i < count; ++i) {
    auto lacks_x = Vec{} != Vec{}, lacks_y = ~lacks_x,
         is_bad = ~((weights[i] >= 0) & (weights[i] < kInfinity));
    for (const Vec value : std::span(&x[i * p], p)) {
      lacks_x |= value != value;
      is_bad |= simd::abs(value) == kInfinity;
    }
    for (const Vec value : std::span(&y[i * k], k)) {
      lacks_y &= value != value;
      is_bad |= simd::abs(value) == kInfinity;
    }
    const auto is_dropped = (lacks_x | lacks_y) & ~is_bad;
    for (const auto row :
         {std::span(&x[i * p], p), std::span(&y[i * k], k), std::span(&weights[i], 1)})
      for (Vec& value : row) value = is_dropped ? Vec{} : value;
  }
}

// Each lane's first row that counts.
void LaneSums::find_origin(Index count) {
  const Index p = layout_.p, k = layout_.k;
  Vec* const origin = &sums[layout_.origin_row() * layout_.stride];
  for (Index i = 0; i < count && simd::sum(origin[0]) < simd::kLanes; ++i) {
    const auto is_first = (origin[0] == 0) & (weights[i] > 0);
    origin[0] = is_first ? simd::splat(1) : origin[0];
    for (Index j = 0; j < p; ++j) origin[1 + j] = is_first ? x[i * p + j] : origin[1 + j];
    for (Index t = 0; t < k; ++t) origin[1 + p + t] = is_first ? y[i * k + t] : origin[1 + p + t];
  }
}

void LaneSums::add_rows(Index count, bool is_weighted, Lines upcoming) {
  const Index p = layout_.p, k = layout_.k, width = layout_.width, stride = layout_.stride;
  if (!is_weighted) std::fill_n(weights.begin(), count, simd::splat(1));
  if (omit_nan_) drop_missing(count);
  if (centre_) find_origin(count);
  Vec* const squares = &sums[layout_.squares_row() * stride];
  const Vec* const origin = &sums[layout_.origin_row() * stride];
  const Vec *x_row = x.data(), *y_row = y.data();
  Vec *z = z_.data(), n_samples = squares[0], total = sums[0];
  // Requests are spread over this loop and the tiles, since the memory serves only a few at a time.
  const Index per_row = std::ssize(upcoming) * 12 / ((18 + p) * count);
  const char* const* line = upcoming.data();
  for (Index i = 0; i < count; ++i, z += width, x_row += p, y_row += k) {
    for (Index request = 0; request < per_row; ++request) __builtin_prefetch(*line++, 0, 2);
    const Vec weight = weights[i], root = is_weighted ? simd::sqrt(weight) : weight;
    n_samples += weight > 0 ? simd::splat(1) : Vec{};
    total += weight;
    z[0] = root;
    for (Index j = 0; j < p; ++j) z[1 + j] = (x_row[j] - origin[1 + j]) * root;
    for (Index t = 0, j = 1 + p; t < k; ++t, ++j) {
      const Vec value = z[j] = (y_row[t] - origin[j]) * root;
      squares[j] = simd::fma(value, value, squares[j]);
    }
  }
  upcoming = upcoming.subspan(per_row * count);
  squares[0] = n_samples;
  const Index first = !centre_, height = 1 + p - first;
  const double lines_per_entry = upcoming.size() / (height * (k + 0.5 * height));
  for (Index i = first; i <= p; i += kRows) {
    const Index rows = std::min<Index>(kRows, p + 1 - i);
    for (Index j = i; j < width; j += kCols) {
      const Index cols = std::min<Index>(kCols, width - j);
      const size_t share = std::min<size_t>(upcoming.size(), 1 + lines_per_entry * rows * cols);
      kLaneTiles[2 * ((rows - 1) * kCols + cols - 1) + (i == j)](
          &z_[i], &z_[j], width, count, &sums[i * stride + j], stride, upcoming.first(share));
      upcoming = upcoming.subspan(share);
    }
  }
  sums[0] = total;
}

}  // namespace ridgekit

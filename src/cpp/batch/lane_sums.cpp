#include "batch/lane_sums.hpp"

#include <array>

namespace ridgekit {
namespace {

using simd::Vec;

constexpr int kRows = simd::kRegisters == 32 ? 4 : 3, kCols = simd::kRegisters == 32 ? 6 : 4;

struct LaneRows {
  const Vec* weights;
  Index width, count;
  Lookahead::Pace pace;
  Lookahead& ahead;
};

// sums(r, c) += weight a[r] b[c] over the rows. On the diagonal, only for c >= r.
template <int Rows, int Cols, bool OnDiagonal>
void add_lane_tile(const Vec* a, const Vec* b, const LaneRows& rows, Vec* sums, Index stride) {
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
  Lookahead::Cursor cursor = rows.ahead.cursor;
  const Lookahead::Pace pace = rows.pace;
  for (Index i = 0; i < rows.count; ++i, a += rows.width, b += rows.width) {
    cursor.fetch(pace);
    Vec weighted[Rows];
    RIDGEKIT_UNROLL
    for (int r = 0; r < Rows; ++r) weighted[r] = rows.weights[i] * a[r];
    each([&](int r, int c) { tile[r][c] = simd::fma(weighted[r], b[c], tile[r][c]); });
  }
  rows.ahead.cursor = cursor;
  each([&](int r, int c) { sums[r * stride + c] = tile[r][c]; });
}

constexpr auto kLaneTiles = []<int... Shape>(std::integer_sequence<int, Shape...>) {
  return std::array{&add_lane_tile<Shape / 2 / kCols + 1, Shape / 2 % kCols + 1, Shape % 2>...};
}(std::make_integer_sequence<int, 2 * kRows * kCols>{});

}  // namespace

LaneSums::LaneSums(const SumsLayout& sums_layout, bool centre, bool omit_nan)
    : layout(sums_layout),
      chunk_rows(layout.width > 8 ? 16 : 32),
      rows(chunk_rows * layout.width, simd::splat(1)),
      weights(chunk_rows),
      sums(layout.size()),
      reading_share(std::clamp((18 - layout.width) / 20.0, 0.0, 0.6)),
      centre_(centre),
      omit_nan_(omit_nan) {
  double total = 0;
  for (Index i = !centre; i <= layout.p; i += kRows) {
    const Index height = std::min<Index>(kRows, layout.p + 1 - i);
    for (Index j = i; j < layout.width; j += kCols) {
      const Index cols = std::min<Index>(kCols, layout.width - j);
      const double work = height * (cols + 1 - (i == j) * (height - 1) / 2.0);
      tiles_.push_back({i, j, 2 * ((height - 1) * kCols + cols - 1) + (i == j), work});
      total += work;
    }
  }
  for (Tile& tile : tiles_) tile.share /= total;
}

void LaneSums::clear() {
  for (Index i = 0; i <= layout.origin_row(); ++i)
    for (Index j = i <= layout.p ? i : 0; j < layout.width; ++j)
      sums[i * layout.stride + j] = Vec{};
}

void LaneSums::drop_missing(Index count) {
  for (Index i = 0; i < count; ++i) {
    const std::span row(&rows[i * layout.width + 1], layout.width - 1);
    auto lacks_x = Vec{} != Vec{}, lacks_y = ~lacks_x,
         is_bad = ~((weights[i] >= 0) & (weights[i] < kInfinity));
    for (const Vec value : row.first(layout.p)) lacks_x |= value != value;
    for (const Vec value : row.last(layout.k)) lacks_y &= value != value;
    for (const Vec value : row) is_bad |= simd::abs(value) == kInfinity;
    const auto is_dropped = (lacks_x | lacks_y) & ~is_bad;
    for (Vec& value : row) value = is_dropped ? Vec{} : value;
    weights[i] = is_dropped ? Vec{} : weights[i];
  }
}

// Each lane's origin is its first row that counts.
void LaneSums::move_to_origin(Index count) {
  const Index width = layout.width;
  Vec* const origin = &sums[layout.origin_row() * layout.stride];
  for (Index i = 0; i < count && simd::sum(origin[0]) < simd::kLanes; ++i) {
    const auto is_first = (origin[0] == 0) & (weights[i] > 0);
    for (Index j = 0; j < width; ++j) origin[j] = is_first ? rows[i * width + j] : origin[j];
  }
  for (Index j = 1; j < width; ++j) {
    const Vec point = origin[j];
    for (Vec *value = &rows[j], *const end = value + count * width; value != end; value += width)
      *value -= point;
  }
}

void LaneSums::add_rows(Index count, bool is_weighted) {
  const Index p = layout.p, width = layout.width, stride = layout.stride;
  if (!is_weighted) std::fill_n(weights.begin(), count, simd::splat(1));
  if (omit_nan_) drop_missing(count);
  if (centre_) move_to_origin(count);
  Vec* const squares = &sums[layout.squares_row() * stride];
  Vec n_samples = squares[0], total = sums[0], least{}, first_squares = squares[p + 1];
  for (Index i = 0; i < count; ++i) {
    const Vec weight = weights[i], target = rows[i * width + p + 1];
    n_samples = weight > 0 ? n_samples + 1 : n_samples;
    least = weight < least ? weight : least;
    total += weight;
    first_squares = simd::fma(weight * target, target, first_squares);
    for (Index j = p + 2; j < width; ++j)
      squares[j] = simd::fma(weight * rows[i * width + j], rows[i * width + j], squares[j]);
  }
  squares[0] = n_samples;
  squares[p + 1] = first_squares;
  const double bytes_per_row =
      (1 - reading_share) * Lookahead::kLine * upcoming.n_lines / n_upcoming;
  for (const Tile& tile : tiles_)
    kLaneTiles[tile.shape](
        &rows[tile.row], &rows[tile.col],
        {weights.data(), width, count, Lookahead::Pace(tile.share * bytes_per_row), upcoming},
        &sums[tile.row * stride + tile.col], stride);
  sums[0] = least < 0 ? simd::splat(kNaN) : total;
}

}  // namespace ridgekit

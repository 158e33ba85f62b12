#include "batch/lane_sums.hpp"

#include <array>

namespace ridgekit {
namespace {

using simd::Vec;

// The largest tile whose sums stay in registers.
template <class Number>
constexpr int kTileRows = kIsWide<Number>          ? 1
                          : simd::kRegisters == 32 ? 4
                                                   : 3;
template <class Number>
constexpr int kTileCols = simd::kRegisters == 32 && !kIsWide<Number> ? 6 : 4;

struct TileRows {
  const Vec* weights;
  Index width, count;
  Lookahead::Pace pace;
  Lookahead& ahead;
};

// sums(r, c) += weight a[r] b[c] over the rows. On the diagonal, only for c >= r.
template <class Number, int Rows, int Cols, bool OnDiagonal>
void add_lane_tile(const Number* a, const Number* b, const TileRows& rows, Number* sums,
                   Index stride) {
  Number tile[Rows][Cols];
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
    Number weighted[Rows];
    RIDGEKIT_UNROLL
    for (int r = 0; r < Rows; ++r) weighted[r] = rows.weights[i] * a[r];
    each([&](int r, int c)
             __attribute__((always_inline)) { tile[r][c] = fused(weighted[r], b[c], tile[r][c]); });
  }
  rows.ahead.cursor = cursor;
  each([&](int r, int c) { sums[r * stride + c] = tile[r][c]; });
}

template <class Number, int Cols = kTileCols<Number>>
constexpr auto kLaneTiles = []<int... Shape>(std::integer_sequence<int, Shape...>) {
  return std::array{&add_lane_tile<Number, Shape / 2 / Cols + 1, Shape / 2 % Cols + 1,
                                   (Shape % 2 && Shape / 2 >= Cols)>...};
}(std::make_integer_sequence<int, 2 * kTileRows<Number> * Cols>{});

}  // namespace

template <class Number>
LaneSums<Number>::LaneSums(const SumsLayout& sums_layout, bool centre)
    : layout(sums_layout), sums(layout.size()), centre_(centre) {
  constexpr Index kRows = kTileRows<Number>, kCols = kTileCols<Number>;
  double total = 0;
  for (Index i = !centre; i <= layout.p; i += kRows) {
    const Index height = std::min(kRows, layout.p + 1 - i);
    for (Index j = i; j < layout.width; j += kCols) {
      const Index cols = std::min(kCols, layout.width - j);
      const double work = height * (cols + 1 - (i == j) * (height - 1) / 2.0);
      tiles_.push_back({i, j, 2 * ((height - 1) * kCols + cols - 1) + (i == j), work});
      total += work;
    }
  }
  for (Tile& tile : tiles_) tile.share /= total;
}

template <class Number>
void LaneSums<Number>::clear() {
  // A value that the compiler cannot see keeps these short runs from becoming calls of memset.
  const Number zero = zero_;
  for (Index i = 0; i <= layout.origin_row(); ++i)
    for (Index j = i <= layout.p ? i : 0; j < layout.width; ++j) sums[i * layout.stride + j] = zero;
}

// Each lane's origin is its first row that counts.
template <class Number>
void LaneSums<Number>::find_origin(const LaneChunk& chunk) {
  const Index width = layout.width;
  Number* const origin = &sums[layout.origin_row() * layout.stride];
  for (Index i = 0; i < chunk.count && any_lane(rounded(origin[0]) == 0); ++i) {
    const LaneMask is_first = (rounded(origin[0]) == 0) & (chunk.weights[i] > 0);
    for (Index j = 0; j < width; ++j)
      origin[j] = is_first ? chunk.rows[i * width + j] : rounded(origin[j]);
  }
}

template <class Number>
const Number* LaneSums<Number>::move_to_origin(LaneChunk& chunk) {
  const Index width = layout.width, size = chunk.count * width;
  Number* rows;
  if constexpr (kIsWide<Number>) {
    exact_rows_.assign(chunk.rows.begin(), chunk.rows.begin() + size);
    rows = exact_rows_.data();
  } else {
    rows = chunk.rows.data();
  }
  if (!centre_) return rows;
  find_origin(chunk);
  for (Index j = 1; j < width; ++j) {
    const Number point = sums[layout.origin_row() * layout.stride + j];
    for (Index i = j; i < size; i += width) rows[i] = rows[i] - point;
  }
  return rows;
}

template <class Number>
void LaneSums<Number>::add(LaneChunk& chunk) {
  const Index p = layout.p, width = layout.width, stride = layout.stride, count = chunk.count;
  const Number* const rows = move_to_origin(chunk);
  const Vec* const weights = chunk.weights.data();
  Number* const squares = &sums[layout.squares_row() * stride];
  Vec n_samples = rounded(squares[0]), least{};
  Number total = sums[0], first_squares = squares[p + 1];
  for (Index i = 0; i < count; ++i) {
    const Vec weight = weights[i];
    const Number* const row = rows + i * width;
    n_samples = weight > 0 ? n_samples + 1 : n_samples;
    least = weight < least ? weight : least;
    total = total + weight;
    first_squares = fused(weight * row[p + 1], row[p + 1], first_squares);
    for (Index j = p + 2; j < width; ++j) squares[j] = fused(weight * row[j], row[j], squares[j]);
  }
  squares[0] = n_samples;
  squares[p + 1] = first_squares;
  const double bytes_per_row =
      chunk.summing_share * Lookahead::kLine * chunk.upcoming.n_lines / chunk.n_upcoming;
  for (const Tile& tile : tiles_)
    kLaneTiles<Number>[tile.shape](
        rows + tile.row, rows + tile.col,
        {weights, width, count, Lookahead::Pace(tile.share * bytes_per_row), chunk.upcoming}, & sums[tile.row* stride + tile.col],
        stride);
  sums[0] = choose(least < 0, Number(simd::splat(kNaN)), total);
}

template class LaneSums<Vec>;
template class LaneSums<WideVec>;

}  // namespace ridgekit

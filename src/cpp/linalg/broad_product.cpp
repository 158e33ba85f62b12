#include "linalg/broad_product.hpp"

#include "linalg/product.hpp"
#include "linalg/tile.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

// A packed strip and the next one stay in the second cache level, and the rows that are converted
// together in the first.
constexpr Index kWidestStrip = 256, kStagedRows = 16;

// Vectors that straddle cache lines load at half the rate.
template <class Scalar>
class WholeLines {
 public:
  explicit WholeLines(Index size) : memory_(size + Lookahead::kLine) {}
  Scalar* data() {
    return reinterpret_cast<Scalar*>(
        round_up(reinterpret_cast<std::intptr_t>(memory_.data()), Lookahead::kLine));
  }

 private:
  Eigen::RowVectorX<Scalar> memory_;
};

// out += a b for rows of b that are padded to whole tiles, and lie `tile_step` apart by tiles.
// `clears` first puts zeros into each tile: so few wait for memory while the tile is multiplied.
template <class Scalar>
void add_tiles(const ArrayView& a, const Scalar* b, Index b_stride, Index tile_step, MatrixRef out,
               bool clears = false, Lookahead* ahead = nullptr) {
  constexpr Index kCols = kTileColsOf<Scalar>, kSize = sizeof(Scalar);
  const Index n_fetching = ahead ? 1 + ahead->n_lines / (2 * ceil_div(out.cols(), kCols)) : 0;
  for (Index i = 0; i < a.rows; i += kTileRows) {
    for (Index j = 0; j < out.cols(); j += kCols) {
      const Index rows = std::min<Index>(kTileRows, a.rows - i),
                  cols = std::min(kCols, out.cols() - j);
      for (Index r = 0; clears && r < rows; ++r)
        for (Index c = 0; c < cols; c += simd::kLanes)
          simd::store_first(&out(i + r, j + c), simd::Vec{},
                            std::min<Index>(simd::kLanes, cols - c));
      add_tile(1,
               TileFactors<Scalar>{reinterpret_cast<const Scalar*>(a.data + i * a.row_stride),
                                   a.row_stride / kSize, a.col_stride / kSize,
                                   b + j / kCols * tile_step, b_stride, a.cols, ahead, n_fetching},
               rows, cols, &out(i, j), out.outerStride());
    }
  }
}

// Some rows of the right factor at a time, less their origin and laid out by tiles.
template <class Scalar>
class PackedStrip {
 public:
  PackedStrip(Index most_rows, Index n_cols, const double* origin)
      : width_(round_up(n_cols, kCols)),
        origin_(Vector::Zero(width_)),
        staged_(kStagedRows * width_),
        packed_(most_rows * width_) {
    if (origin) std::copy_n(origin, n_cols, origin_.data());
    for (Index i = 0; i < kStagedRows; ++i)
      std::fill_n(staged_.data() + i * width_ + n_cols, width_ - n_cols, 0.0);
  }

  // Adds `exact` times the rows to `exact_out` on the way.
  void read(const ArrayView& rows, const ArrayView& exact, MatrixRef exact_out) {
    double* const staged = staged_.data();
    const double* const origin = origin_.data();
    Scalar* const packed = packed_.data();
    const Index width = width_, depth = rows.rows;
    for (Index top = 0; top < depth; top += kStagedRows) {
      const Index count = std::min(kStagedRows, depth - top);
      rows.middle_rows(top, count).copy_to(staged, width);
      for (Index j = 0; j < width; j += kCols) {
        for (Index i = 0; i < count; ++i) {
          double* const from = staged + i * width + j;
          Scalar* const to = packed + j * depth + (top + i) * kCols;
          RIDGEKIT_UNROLL
          for (int v = 0; v < kCols; v += simd::kLanes) {
            const simd::Vec value = simd::load(from + v) - simd::load(origin + j + v);
            simd::store(from + v, value);
            simd::store(to + v, value);
          }
        }
      }
      add_tiles(exact.block(0, top, exact.rows, count), staged, width, kTileCols, exact_out);
    }
  }

  void add_product(const ArrayView& left, MatrixRef out, bool clears, Lookahead& ahead) {
    add_tiles(left, packed_.data(), kCols, kCols * left.cols, out, clears, &ahead);
  }

 private:
  static constexpr Index kCols = kTileColsOf<Scalar>;

  const Index width_;
  Vector origin_;
  WholeLines<double> staged_;
  WholeLines<Scalar> packed_;
};

template <class Scalar>
Matrix apply_broad(const BroadProduct& factors, const ArrayView& right, const double* origin,
                   MatrixRef out, BroadProduct::Result result) {
  const ArrayView &left = factors.left, &exact = factors.exact;
  const Index step = even_step(right.rows, kNarrowDepth);
  PackedStrip<Scalar> strip(step, right.cols, origin);
  Matrix exact_out = Matrix::Zero(exact.rows, right.cols);
  for (Index l = 0; l < right.rows; l += step) {
    check_interrupt();
    const Index depth = std::min(step, right.rows - l), n_left = right.rows - l - depth;
    const ArrayView next =
        n_left ? right.middle_rows(l + depth, std::min(step, n_left)) : factors.upcoming;
    strip.read(right.middle_rows(l, depth), exact.block(0, l, exact.rows, depth), exact_out);
    const auto add_rows = [&](Index, Index begin, Index end) {
      Lookahead ahead;
      for (Index i = begin; i < end; i += kTileRows) {
        const Index height = std::min<Index>(kTileRows, end - i);
        // These rows fetch their share of what comes next.
        const Index from = next.rows * i / left.rows, to = next.rows * (i + height) / left.rows;
        ahead.clear();
        if (from < to) next.middle_rows(from, to - from).announce(ahead);
        strip.add_product(left.block(i, l, height, depth), out.middleRows(i, height),
                          l == 0 && result == BroadProduct::Result::replaced, ahead);
      }
    };
    parallel_ranges(left.rows, kTileRows, threads_for(0.25 * out.size() * depth), add_rows);
  }
  return exact_out;
}

}  // namespace

void for_each_strip(Index begin, Index end, double work, FunctionRef<void(Index, Index)> visit) {
  constexpr Index kUnit = kLanesOf<float>;
  const Index n_units = ceil_div(end - begin, kUnit),
              n_threads = std::min(threads_for(work), ceil_div(n_units, 2 * kTileVectors));
  if (n_units == 0) return;
  const Index n_strips = round_up(ceil_div(end - begin, kWidestStrip), n_threads);
  const auto edge = [&](Index strip) {
    return std::min(end, begin + ceil_div(n_units * strip, n_strips) * kUnit);
  };
  parallel_for(n_strips, n_threads, [&](Index strip) {
    check_interrupt();
    visit(edge(strip), edge(strip + 1) - edge(strip));
  });
}

Matrix BroadProduct::apply(const ArrayView& right, const double* origin, MatrixRef out,
                           Result result) const {
  return (left.type == ScalarType::float32 ? apply_broad<float> : apply_broad<double>)(*this, right,
                                                                                       origin, out,
                                                                                       result);
}

}  // namespace ridgekit

#include "linalg/packed_gram.hpp"

#include "linalg/byte_tile.hpp"
#include "linalg/product.hpp"
#include "linalg/row_operations.hpp"
#include "linalg/tile.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "runtime/stage.hpp"

namespace ridgekit {
namespace {

constexpr Index kStripWidth = kTileColsOf<float>;
// The rows of a tile must lie in one strip. With NEON a strip is a tile and a half high.
constexpr Index kRowsAtOnce = kStripWidth % kTileRows == 0 ? kTileRows : kStripWidth / 2;
// These many strips stay in the second cache level while the others pass by.
constexpr Index kPanelStrips = 8;
// With fewer columns, packing four bytes to a lane costs more than their products save.
constexpr Index kLeastQuadColumns = 144;
// Rounding 512 entries adds at most 11.4 to this norm, whose square then still fits an int32.
constexpr double kPackedNorm = 46320, kPackedEntry = 32767;

template <class Scalar>
constexpr Index kRowsPerScalar = std::is_same_v<Scalar, ByteQuad>      ? 4
                                 : std::is_same_v<Scalar, IntegerPair> ? 2
                                                                       : 1;

// Between 1 and 1.1. Without it, columns that are alike, such as balanced dummies, would be rounded
// alike and their errors would add up.
double dither(Index column, Index block) {
  const std::uint64_t hash = (std::uint64_t(column) + 1) * 0x9E3779B97F4A7C15 *
                             (2 * std::uint64_t(block) * 0x632BE59BD9B4E019 + 1);
  return 1 + 0.1 * 0x1p-32 * double(hash >> 32);
}

void choose_units(ConstMatrixRef strip, Index first, Index block, double* units) {
  using namespace simd;
  Vec squares[kStripWidth / kLanes] = {}, greatest[kStripWidth / kLanes] = {};
  for (Index i = 0; i < strip.rows(); ++i) {
    RIDGEKIT_UNROLL
    for (int v = 0; v < kStripWidth / kLanes; ++v) {
      const Vec value = load(strip.data() + i * kStripWidth + v * kLanes);
      const Vec square = value * value;
      squares[v] += square;
      greatest[v] = greatest[v] > square ? greatest[v] : square;
    }
  }
  for (int v = 0; v < kStripWidth / kLanes; ++v) {
    const Vec by_norm = squares[v] * (1 / (kPackedNorm * kPackedNorm)),
              by_entry = greatest[v] * (1 / (kPackedEntry * kPackedEntry));
    // The floor covers the squares that underflow.
    store(units + v * kLanes, sqrt((by_norm > by_entry ? by_norm : by_entry) + 1e-300));
  }
  for (Index j = 0; j < kStripWidth; ++j) units[j] *= dither(first + j, block);
}

// `strip` has kStripWidth columns and whole scalars of rows.
template <class Scalar>
void pack_strip(ConstMatrixRef strip, const double* units, Scalar* out) {
  using namespace simd;
  Vec scales[kStripWidth / kLanes];
  RIDGEKIT_UNROLL
  for (int v = 0; v < kStripWidth / kLanes; ++v) scales[v] = 1 / load(units + v * kLanes);
  for (Index i = 0; i < strip.rows(); i += kRowsPerScalar<Scalar>, out += kStripWidth) {
    RIDGEKIT_UNROLL
    for (int v = 0; v < kStripWidth / kLanes; ++v) {
      const double* from = strip.data() + i * kStripWidth + v * kLanes;
      if constexpr (std::is_same_v<Scalar, float>) {
        store(out + v * kLanes, load(from) * scales[v]);
      } else {
        const Lanes<std::uint32_t> pair = (nearest_integers(load(from) * scales[v]) & 0xFFFF) |
                                          nearest_integers(load(from + kStripWidth) * scales[v])
                                              << 16;
        std::memcpy(out + v * kLanes, &pair, sizeof pair);
      }
    }
  }
}

// Vectors that straddle cache lines load at half the rate.
template <class Scalar>
Scalar* first_whole_line(Matrix& memory) {
  return reinterpret_cast<Scalar*>(
      round_up(reinterpret_cast<std::intptr_t>(memory.data()), Lookahead::kLine));
}

}  // namespace

double packed_speed() { return !simd::has_pair_products() ? 2 : simd::kLanes == 8 ? 3.6 : 2.6; }

PackedGram::PackedGram(Index n_columns, Arithmetic arithmetic)
    : n_columns_(n_columns),
      arithmetic_(arithmetic),
      packed_(uninitialised(kNarrowDepth / 2 + 1, round_up(n_columns, kStripWidth))),
      units_(Vector::Ones(packed_.cols())) {}

Index PackedGram::block_rows() { return kNarrowDepth * (simd::has_pair_products() ? 2 : 1); }

void PackedGram::add_block(Index n_rows, Fill fill, MatrixRef c, Lookahead* ahead) {
  if (arithmetic_ == Arithmetic::bytes && has_byte_products() && n_columns_ >= kLeastQuadColumns)
    add_block_of<ByteQuad>(n_rows, fill, c, ahead);
  else if (simd::has_pair_products())
    add_block_of<IntegerPair>(n_rows, fill, c, ahead);
  else
    add_block_of<float>(n_rows, fill, c, ahead);
  ++n_blocks_;
}

template <class Scalar>
void PackedGram::add_block_of(Index n_rows, Fill fill, MatrixRef c, Lookahead* ahead) {
  constexpr bool kIsQuad = std::is_same_v<Scalar, ByteQuad>;
  const Index depth = ceil_div(n_rows, kRowsPerScalar<Scalar>),
              n_strips = ceil_div(n_columns_, kStripWidth);
  const Index n_threads = threads_for(double(c.size()) * depth / 4);
  Scalar* const packed = first_whole_line<Scalar>(packed_);
  const auto column = [&](Index j) {
    return packed + j / kStripWidth * kStripWidth * (depth + kIsQuad * kOffsetRows) +
           j % kStripWidth;
  };
  parallel_ranges(n_strips, 1, n_threads, [&](Index, Index begin, Index end) {
    static thread_local Matrix memory;
    memory.resize(block_rows() + 1, kStripWidth);
    Eigen::Map<Matrix> strip(first_whole_line<double>(memory), depth * kRowsPerScalar<Scalar>,
                             kStripWidth);
    for (Index first = begin * kStripWidth; first < end * kStripWidth; first += kStripWidth) {
      const Index width = std::min(kStripWidth, n_columns_ - first);
      strip.bottomRows(width < kStripWidth ? strip.rows() : kRowsPerScalar<Scalar>).setZero();
      fill(first, strip.topLeftCorner(n_rows, width));
      if (arithmetic_ == Arithmetic::rounded) choose_units(strip, first, n_blocks_, &units_[first]);
      if constexpr (kIsQuad)
        pack_bytes(strip, column(first));
      else
        pack_strip(strip, &units_[first], column(first));
    }
  });

  const Index n_panels = ceil_div(n_strips, kPanelStrips),
              width = ceil_div(n_strips, n_panels) * kStripWidth;
  const Index n_bands = n_threads > 1 ? ceil_div(4 * n_threads, n_panels) : 1,
              height = round_up(ceil_div(c.rows(), n_bands), kRowsAtOnce);
  const Index n_tiles = ceil_div(c.rows(), kRowsAtOnce) * n_strips / 2;
  const Index n_fetching = ahead && n_threads == 1 ? 1 + ahead->n_lines / (2 * n_tiles + 1) : 0;
  parallel_for(n_panels * n_bands, n_threads, [&](Index task) {
    check_interrupt();
    // Right to left, so that the small tasks come last.
    const Index top = task % n_bands * height, left = (n_panels - 1 - task / n_bands) * width;
    const Index right = std::min(left + width, n_columns_),
                bottom = std::min({top + height, right, c.rows()});
    for (Index i = top; i < bottom; i += kRowsAtOnce) {
      constexpr Index kStep = kIsQuad ? kStripWidth : kLanesOf<Scalar>;
      for (Index j = std::max(left, i / kStep * kStep); j < right;) {
        const Index end = std::min((j / kStripWidth + 1) * kStripWidth, right);
        const TileFactors<Scalar> factors{column(i),   1,     kStripWidth, column(j),
                                          kStripWidth, depth, ahead,       n_fetching};
        const Index rows = std::min(kRowsAtOnce, bottom - i);
        if constexpr (kIsQuad)
          add_byte_tile(factors, rows, end - j, &c(i, j), c.outerStride());
        else
          add_scaled_tile(&units_[i], &units_[j], factors, rows, end - j, &c(i, j),
                          c.outerStride());
        j = end;
      }
    }
  });
}

void add_row_gram(const ArrayView& a, MatrixRef c, Arithmetic arithmetic) {
  if (arithmetic == Arithmetic::float64) return add_row_gram(a, c);
  const ArrayView rows = a.transposed();
  const Index n_parts =
                  a.rows > PackedGram::kWidestPrivate ? 1 : threads_for(0.2 * c.size() * a.cols),
              step = PackedGram::block_rows();
  parallel_sum(rows.rows, 64, n_parts, c, [&](Index begin, Index end, MatrixRef own) {
    PackedGram gram(a.rows, arithmetic);
    Lookahead ahead;
    Stage stage("features", end - begin);
    for (Index first = begin; first < end; first += step, stage.advance(step)) {
      const Index count = std::min(step, end - first);
      ahead.clear();
      rows.middle_rows(first + count, std::min(step, end - first - count)).announce(ahead);
      const auto fill = [&](Index j, MatrixRef strip) {
        rows.block(first, j, count, strip.cols()).copy_to(strip.data(), strip.outerStride());
      };
      gram.add_block(count, fill, own, &ahead);
    }
  });
}

}  // namespace ridgekit

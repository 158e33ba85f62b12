#include "linalg/product.hpp"

#include "linalg/row_operations.hpp"
#include "linalg/tile.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

using simd::kLanes;

// A tile's share of a stays in the first cache level while a panel of b streams from the second.
constexpr Index kDepth = 256;
constexpr Index kPanelCols = 10 * kTileCols;
constexpr Index kPanelRows = 12 * kTileRows;
constexpr Index kTaskRows = 10 * kPanelRows;
constexpr Index kDouble = sizeof(double);

const double* values_of(const ArrayView& view) {
  return reinterpret_cast<const double*>(view.data);
}

// Lays `from` out as strips of `Width` columns, each contiguous by rows and padded with zeros.
template <int Width>
void pack_strips(const ArrayView& from, double* out) {
  const Index strip = Width * from.rows;
  Index done = 0;
  if (from.is_native() && from.col_stride == kDouble) {
    done = from.cols / Width * Width;
    for (Index l = 0; l < from.rows; ++l) {
      const double* row = values_of(from.middle_rows(l, 1));
      double* to = out + l * Width;
      for (Index j = 0; j < done; j += Width, to += strip) {
        RIDGEKIT_UNROLL
        for (int v = 0; v < Width; v += kLanes) simd::store(to + v, simd::load(row + j + v));
      }
    }
  }
  for (Index j = done; j < from.cols; j += Width) {
    const Index width = std::min<Index>(Width, from.cols - j);
    if (width < Width) std::fill_n(out + j * from.rows, strip, 0.0);
    from.block(0, j, from.rows, width).copy_to(out + j * from.rows, Width);
  }
}

// The first column of a strip that a tile needs, given the column where its top row meets the
// diagonal.
Index first_needed(Index diagonal) { return std::max<Index>(diagonal, 0) / kLanes * kLanes; }

// Memory that a thread keeps between products. Reading a lazy factor may start another product,
// which gets its own.
class Scratch {
 public:
  Scratch() {
    if (spare_.empty()) spare_.emplace_back(kDepth * (kPanelCols + kPanelRows));
    memory_ = std::move(spare_.back());
    spare_.pop_back();
  }
  ~Scratch() { spare_.push_back(std::move(memory_)); }

  double* data() { return memory_.data(); }

 private:
  static inline thread_local std::vector<Vector> spare_;
  Vector memory_;
};

// One panel of columns. Row i of c is needed from column i + diagonal on.
void add_panel(double scale, const ArrayView& a, const ArrayView& b, MatrixRef c, Index diagonal) {
  Scratch scratch;
  double *packed_b = scratch.data(), *packed_a = packed_b + kDepth * kPanelCols;
  const bool a_in_place = a.is_native() && (a.col_stride == kDouble || c.cols() <= kTileCols);
  const bool a_by_rows = a.lies_by_rows();
  const Index step = ceil_div(a.cols, ceil_div(a.cols, kDepth));
  for (Index l = 0; l < a.cols; l += step) {
    const Index depth = std::min(step, a.cols - l);
    if (c.size() * depth > 100'000 || l > 0) check_interrupt();
    pack_strips<kTileCols>(b.middle_rows(l, depth), packed_b);
    for (Index i = 0; i < c.rows(); i += kTileRows) {
      TileFactors factors{
          packed_a + i % kPanelRows * depth, 1, kTileRows, nullptr, kTileCols, depth};
      if (a_in_place) {
        factors.a = values_of(a.block(i, l, 1, 1));
        factors.a_row_stride = a.row_stride / kDouble;
        factors.a_depth_stride = a.col_stride / kDouble;
      } else if (a_by_rows) {
        if (i % kPanelRows == 0)
          a.block(i, l, std::min(kPanelRows, c.rows() - i), depth).copy_to(packed_a, depth);
        factors.a_row_stride = depth;
        factors.a_depth_stride = 1;
      } else if (i % kPanelRows == 0) {
        pack_strips<kTileRows>(
            a.block(i, l, std::min(kPanelRows, c.rows() - i), depth).transposed(), packed_a);
      }
      for (Index j = first_needed(i + diagonal); j < c.cols();) {
        const Index strip = j / kTileCols * kTileCols, end = std::min(strip + kTileCols, c.cols());
        factors.b = packed_b + strip * depth + (j - strip);
        add_tile(scale, factors, std::min<Index>(kTileRows, c.rows() - i), end - j, &c(i, j),
                 c.outerStride());
        j = end;
      }
    }
  }
}

// With a single column in c, a tile would use one lane of each vector.
void add_matrix_vector(double scale, const ArrayView& a, const ArrayView& b, MatrixRef c) {
  const Matrix vector = b.to_matrix();
  parallel_ranges(
      a.rows, 64, threads_for(8.0 * a.rows * a.cols), [&](Index, Index begin, Index end) {
        if (a.col_stride == kDouble) {
          for (Index i = begin; i < end; ++i)
            c(i, 0) += scale * dot(values_of(a.middle_rows(i, 1)), vector.data(), a.cols);
          return;
        }
        Vector sums = Vector::Zero(end - begin);
        for (Index l = 0; l < a.cols; l += 16)
          subtract_combination(vector.data() + l, 1, values_of(a.block(begin, l, 1, 1)),
                               a.col_stride / kDouble, std::min<Index>(16, a.cols - l), end - begin,
                               1, sums.data());
        for (Index i = begin; i < end; ++i) c(i, 0) -= scale * sums[i - begin];
      });
}

// The same for a matrix that must be converted or computed first.
void add_by_row_blocks(double scale, const ArrayView& a, const ArrayView& b, MatrixRef c) {
  const Matrix vectors = transpose_of(b);
  const Index width = std::min<Index>(a.cols, 480),
              height = a.lazy ? 96 : round_up(2048 / width, 4);
  parallel_ranges(a.rows, height, threads_for(16.0 * a.rows * a.cols),
                  [&](Index, Index begin, Index end) {
                    Matrix block(std::min(height, a.rows), width);
                    for (Index i = begin; i < end; i += height) {
                      if (i / height % 16 == 15 || a.cols > 10'000) check_interrupt();
                      for (Index l = 0; l < a.cols; l += width) {
                        const ArrayView part =
                            a.block(i, l, std::min(height, end - i), std::min(width, a.cols - l));
                        part.copy_to(block.data(), width);
                        for (Index t = 0; t < c.cols(); ++t)
                          for (Index r = 0; r < part.rows; ++r)
                            c(i + r, t) += scale * dot(&block(r, 0), &vectors(t, l), part.cols);
                      }
                    }
                  });
}

}  // namespace

void add_product(double scale, const ArrayView& a, const ArrayView& b, MatrixRef c, Part part) {
  if (c.size() == 0 || a.cols == 0 || (a.lazy && a.lazy->add_product(scale, a, b, c))) return;
  if (c.cols() <= 2 && !a.is_native() && part == Part::whole && a.lies_by_rows())
    return add_by_row_blocks(scale, a, b, c);
  if (c.cols() == 1 && a.is_native() && (a.col_stride == kDouble || a.row_stride == kDouble))
    return add_matrix_vector(scale, a, b, c);
  const Index n_threads = threads_for(double(c.rows()) * simd::padded(c.cols()) * a.cols / 2);
  const Index n_panels = ceil_div(c.cols(), kPanelCols);
  const Index width = round_up(ceil_div(c.cols(), n_panels), kTileCols);
  const Index n_bands = std::max(ceil_div(c.rows(), kTaskRows),
                                 n_threads > 1 ? ceil_div(4 * n_threads, n_panels) : 1);
  const Index height = round_up(ceil_div(c.rows(), n_bands), kTileRows);
  parallel_for(n_panels * n_bands, n_threads, [&](Index task) {
    // Right to left, so that the small tasks of a triangle come last.
    const Index i = task % n_bands * height, j = (n_panels - 1 - task / n_bands) * width;
    const Index cols = std::min(width, c.cols() - j);
    const Index bottom = part == Part::upper ? std::min(c.rows(), j + cols) : c.rows();
    const Index rows = std::min(height, bottom - i);
    if (rows <= 0 || cols <= 0) return;
    add_panel(scale, a.middle_rows(i, rows), b.block(0, j, b.rows, cols), c.block(i, j, rows, cols),
              part == Part::upper ? i - j : -rows);
  });
}

Matrix product(const ArrayView& a, const ArrayView& b) {
  Matrix c = zeros(a.rows, b.cols);
  add_product(1, a, b, c);
  return c;
}

void add_block_product(ConstMatrixRef a, ConstMatrixRef b, MatrixRef c,
                       std::span<const char* const> upcoming) {
  if (a.cols() > kWidestInPlace) return add_product(1, a.transpose(), b, c, Part::upper);
  const double lines_per_entry = upcoming.size() / (c.rows() * (c.cols() - 0.5 * c.rows()));
  for (Index i = 0; i < c.rows(); i += kTileRows) {
    const Index rows = std::min<Index>(kTileRows, c.rows() - i);
    for (Index j = first_needed(i), width; j < c.cols(); j += width) {
      // Four vectors go as two and two: a tile of one vector waits on its loads.
      const bool halve = ceil_div(c.cols() - j, kLanes) == 4;
      width = std::min<Index>(halve ? 2 * kLanes : kTileCols, c.cols() - j);
      const auto share = std::min<size_t>({upcoming.size(), size_t(2 * a.rows()),
                                           2 * size_t(1 + lines_per_entry * rows * width / 2)});
      add_tile(1,
               {a.data() + i, 1, a.outerStride(), b.data() + j, b.outerStride(), a.rows(),
                upcoming.first(share)},
               rows, width, &c(i, j), c.outerStride());
      upcoming = upcoming.subspan(share);
    }
  }
}

void mirror_upper(MatrixRef matrix) {
  constexpr Index kBand = 32;
  for (Index first = 0; first < matrix.rows(); first += kBand) {
    const Index rows = std::min(kBand, matrix.rows() - first);
    ArrayView(matrix.block(0, first, first, rows))
        .transposed()
        .copy_to(&matrix(first, 0), matrix.outerStride());
    for (Index i = first; i < first + rows; ++i)
      for (Index j = first; j < i; ++j) matrix(i, j) = matrix(j, i);
  }
}

}  // namespace ridgekit

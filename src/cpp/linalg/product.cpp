#include "linalg/product.hpp"

#include <unistd.h>

#include "linalg/row_operations.hpp"
#include "linalg/tile.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

using simd::kLanes;

// A tile's share of a stays in the first cache level while a panel of b streams from the second.
constexpr Index kDepth = kNarrowDepth;
const Index kSecondLevel = [] {
  long n_bytes = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
  n_bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
  return n_bytes;
}();
const Index kPanelCols = kSecondLevel >= 2 << 20 ? 480 : 10 * kTileCols;
template <class Scalar>
Index panel_cols() {
  return kPanelCols * sizeof(double) / sizeof(Scalar);
}

constexpr Index kPanelRows = 12 * kTileRows;
constexpr Index kTaskRows = 10 * kPanelRows;
// Columns converted at a time for a Gram matrix that the threads share.
constexpr Index kConvertedDepth = 4 * kDepth;
constexpr Index kDouble = sizeof(double);

template <class Scalar = double>
const Scalar* values_of(const ArrayView& view) {
  return reinterpret_cast<const Scalar*>(view.data);
}

// Lays `from` out as strips of `Width` columns, each contiguous by rows and padded with zeros.
template <int Width, class Scalar>
void pack_strips(const ArrayView& from, Scalar* out) {
  const Index strip = Width * from.rows;
  Index done = 0;
  const auto pack_rows_of = [&]<class Stored>(Stored) {
    if (!from.is_native<Stored>() || from.col_stride != sizeof(Stored)) return;
    done = from.cols / Width * Width;
    for (Index l = 0; l < from.rows; ++l) {
      const Stored* row = values_of<Stored>(from.middle_rows(l, 1));
      Scalar* to = out + l * Width;
      for (Index j = 0; j < done; j += Width, to += strip) {
        if constexpr (std::is_same_v<Stored, Scalar> && sizeof(Scalar) < sizeof(double)) {
          std::memcpy(to, row + j, Width * sizeof(Scalar));
          continue;
        }
        RIDGEKIT_UNROLL
        for (int v = 0; v < Width; v += kLanes)
          simd::store(to + v, simd::load<Stored>(row + j + v));
      }
    }
  };
  pack_rows_of(double{});
  pack_rows_of(float{});
  for (Index j = done; j < from.cols; j += Width) {
    const Index width = std::min<Index>(Width, from.cols - j);
    if (width < Width) std::fill_n(out + j * from.rows, strip, Scalar{0});
    from.block(0, j, from.rows, width).copy_to(out + j * from.rows, Width);
  }
}

// The first column of a strip that a tile needs, given the column where its top row meets the
// diagonal.
template <class Scalar = double>
Index first_needed(Index diagonal) {
  return std::max<Index>(diagonal, 0) / kLanesOf<Scalar> * kLanesOf<Scalar>;
}

// Memory that a thread keeps between products. Reading a lazy factor may start another product,
// which gets its own.
template <class Scalar>
class Scratch {
 public:
  Scratch() {
    if (spare_.empty()) spare_.emplace_back(kDepth * (panel_cols<Scalar>() + kPanelRows));
    memory_ = std::move(spare_.back());
    spare_.pop_back();
  }
  ~Scratch() { spare_.push_back(std::move(memory_)); }

  Scalar* data() { return memory_.data(); }

 private:
  static inline thread_local std::vector<Eigen::RowVectorX<Scalar>> spare_;
  Eigen::RowVectorX<Scalar> memory_;
};

// One panel of columns. Row i of c is needed from column i + diagonal on.
template <class Scalar, class Total>
void add_panel(double scale, const ArrayView& a, const ArrayView& b, Eigen::Ref<MatrixOf<Total>> c,
               Index diagonal, Lookahead* ahead, Index n_fetching) {
  constexpr Index kCols = kTileColsOf<Scalar>, kSize = sizeof(Scalar);
  Scratch<Scalar> scratch;
  Scalar *packed_b = scratch.data(), *packed_a = packed_b + kDepth * panel_cols<Scalar>();
  const bool a_in_place = a.is_native<Scalar>() && (a.col_stride == kSize || c.cols() <= kCols);
  const bool a_by_rows = a.lies_by_rows();
  const Index step = even_step(a.cols, kDepth);
  for (Index l = 0; l < a.cols; l += step) {
    const Index depth = std::min(step, a.cols - l);
    if (c.size() * depth > 100'000 || l > 0) check_interrupt();
    pack_strips<kCols>(b.middle_rows(l, depth), packed_b);
    for (Index i = 0; i < c.rows(); i += kTileRows) {
      TileFactors<Scalar> factors{packed_a + i % kPanelRows * depth,
                                  1,
                                  kTileRows,
                                  nullptr,
                                  kCols,
                                  depth,
                                  ahead,
                                  n_fetching};
      if (a_in_place) {
        factors.a = values_of<Scalar>(a.block(i, l, 1, 1));
        factors.a_row_stride = a.row_stride / kSize;
        factors.a_depth_stride = a.col_stride / kSize;
      } else if (a_by_rows) {
        if (i % kPanelRows == 0)
          a.block(i, l, std::min(kPanelRows, c.rows() - i), depth).copy_to(packed_a, depth);
        factors.a_row_stride = depth;
        factors.a_depth_stride = 1;
      } else if (i % kPanelRows == 0) {
        pack_strips<kTileRows>(
            a.block(i, l, std::min(kPanelRows, c.rows() - i), depth).transposed(), packed_a);
      }
      for (Index j = first_needed<Scalar>(i + diagonal); j < c.cols();) {
        const Index strip = j / kCols * kCols, end = std::min(strip + kCols, c.cols());
        factors.b = packed_b + strip * depth + (j - strip);
        add_tile(scale, factors, std::min<Index>(kTileRows, c.rows() - i), end - j, &c(i, j),
                 c.outerStride());
        j = end;
      }
    }
  }
}

template <class Scalar, class Total>
void add_by_panels(double scale, const ArrayView& a, const ArrayView& b,
                   Eigen::Ref<MatrixOf<Total>> c, Part part, Lookahead* ahead) {
  const Index n_threads = threads_for(double(c.rows()) * simd::padded(c.cols()) * a.cols / 2);
  const Index n_panels = ceil_div(c.cols(), panel_cols<Scalar>());
  const Index width = round_up(ceil_div(c.cols(), n_panels), kTileColsOf<Scalar>);
  const Index n_bands = std::max(ceil_div(c.rows(), kTaskRows),
                                 n_threads > 1 ? ceil_div(4 * n_threads, n_panels) : 1);
  const Index height = round_up(ceil_div(c.rows(), n_bands), kTileRows);
  const Index n_fetching = ahead && n_threads == 1
                               ? 1 + ahead->n_lines / (ceil_div(c.rows(), kTileRows) *
                                                       ceil_div(c.cols(), kTileColsOf<Scalar>))
                               : 0;
  parallel_for(n_panels * n_bands, n_threads, [&](Index task) {
    // Right to left, so that the small tasks of a triangle come last.
    const Index i = task % n_bands * height, j = (n_panels - 1 - task / n_bands) * width;
    const Index cols = std::min(width, c.cols() - j);
    const Index bottom = part == Part::upper ? std::min(c.rows(), j + cols) : c.rows();
    const Index rows = std::min(height, bottom - i);
    if (rows <= 0 || cols <= 0) return;
    add_panel<Scalar, Total>(scale, a.middle_rows(i, rows), b.block(0, j, b.rows, cols),
                             c.block(i, j, rows, cols), part == Part::upper ? i - j : -rows, ahead,
                             n_fetching);
  });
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

// With a tile or two of rows in c, packing b would cost as much as the product. Whole vectors of it
// are read where they lie, a few rows at a time.
void add_thin_product(double scale, const ArrayView& a, const ArrayView& b, MatrixRef c) {
  constexpr Index kLongestRun = 40 * kTileCols, kStreams = 12;
  const Matrix left = a.to_matrix();
  const Index n_threads = threads_for(8.0 * b.rows * b.cols),
              n_runs = round_up(ceil_div(b.cols, kLongestRun), n_threads),
              run = round_up(ceil_div(b.cols, n_runs), kTileCols),
              height = ceil_div(c.rows(), ceil_div(c.rows(), kTileRows));
  parallel_for(ceil_div(b.cols, run), n_threads, [&](Index task) {
    check_interrupt();
    const Index first = task * run, end = std::min(first + run, b.cols);
    Lookahead ahead;
    for (Index l = 0; l < b.rows; l += kStreams) {
      const Index depth = std::min(kStreams, b.rows - l);
      ahead.clear();
      b.block(l + depth, first, std::min(kStreams, b.rows - l - depth), end - first)
          .announce(ahead);
      for (Index j = first; j < end; j += kTileCols)
        for (Index i = 0; i < c.rows(); i += height)
          add_tile(scale,
                   TileFactors<>{&left(i, l), left.cols(), 1, values_of(b.block(l, j, 1, 1)),
                                 b.row_stride / kDouble, depth, &ahead, depth},
                   std::min(height, c.rows() - i), std::min<Index>(kTileCols, end - j), &c(i, j),
                   c.outerStride());
    }
  });
}

// A narrow product with a matrix that must be converted or computed first.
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

// The same for a stored matrix that lies by columns, which is converted without transposing it.
void add_by_column_blocks(double scale, const ArrayView& a, const ArrayView& b, MatrixRef c) {
  constexpr Index kMostRows = 1024, kBlockSize = 4096;
  const Matrix vectors = b.to_matrix();
  parallel_ranges(
      a.rows, 64, threads_for(16.0 * a.rows * a.cols), [&](Index, Index begin, Index end) {
        for (Index i = begin; i < end; i += kMostRows) {
          const Index height = std::min(kMostRows, end - i), width = kBlockSize / height;
          Matrix block(width, height), sums = Matrix::Zero(c.cols(), height);
          for (Index l = 0; l < a.cols; l += width) {
            if (l / width % 256 == 0) check_interrupt();
            const Index count = std::min(width, a.cols - l);
            a.block(i, l, height, count).transposed().copy_to(block.data(), height);
            for (Index t = 0; t < c.cols(); ++t)
              subtract_combination(&vectors(l, t), c.cols(), block.data(), height, count, height, 1,
                                   &sums(t, 0));
          }
          c.middleRows(i, height) -= scale * sums.transpose();
        }
      });
}

}  // namespace

void add_product(double scale, const ArrayView& a, const ArrayView& b, MatrixRef c, Part part,
                 Lookahead* ahead, Precision precision) {
  if (c.size() == 0 || a.cols == 0 || (a.lazy && a.lazy->add_product(scale, a, b, c))) return;
  if (c.cols() <= 2 && !a.is_native() && part == Part::whole) {
    if (a.lies_by_rows()) return add_by_row_blocks(scale, a, b, c);
    if (!a.lazy) return add_by_column_blocks(scale, a, b, c);
  }
  if (c.cols() == 1 && a.is_native() && (a.col_stride == kDouble || a.row_stride == kDouble))
    return add_matrix_vector(scale, a, b, c);
  if (c.rows() <= 2 * kTileRows && b.cols >= 512 && b.is_native() && b.col_stride == kDouble) {
    const Index whole = b.cols / kLanes * kLanes;
    add_thin_product(scale, a, b.block(0, 0, b.rows, whole), c.leftCols(whole));
    return add_product(scale, a, b.block(0, whole, b.rows, b.cols - whole),
                       c.rightCols(b.cols - whole));
  }
  if (precision != Precision::float64)
    return add_by_panels<float, double>(scale, a, b, c, part, ahead);
  add_by_panels<double, double>(scale, a, b, c, part, ahead);
}

void add_product(double scale, const ArrayView& a, const ArrayView& b,
                 Eigen::Ref<MatrixOf<float>> c, Part part, Lookahead* ahead) {
  if (c.size() > 0 && a.cols > 0) add_by_panels<float, float>(scale, a, b, c, part, ahead);
}

Matrix product(const ArrayView& a, const ArrayView& b, Precision precision) {
  Matrix c = zeros(a.rows, b.cols);
  add_product(1, a, b, c, Part::whole, nullptr, precision);
  return c;
}

void add_block_product(ConstMatrixRef a, ConstMatrixRef b, MatrixRef c, Lookahead* ahead) {
  // Packing pays only for a block that would crowd the second cache level.
  if (a.cols() > kWidestInPlace && 2 * b.size() * kDouble > kSecondLevel)
    return add_product(1, a.transpose(), b, c, Part::upper, ahead);
  const double lines_per_entry =
      ahead ? ahead->n_lines / (c.rows() * (c.cols() - 0.5 * c.rows())) : 0;
  for (Index i = 0; i < c.rows(); i += kTileRows) {
    const Index rows = std::min<Index>(kTileRows, c.rows() - i);
    for (Index j = first_needed(i), width; j < c.cols(); j += width) {
      // Four vectors go as two and two: a tile of one vector waits on its loads.
      const bool halve = ceil_div(c.cols() - j, kLanes) == 4;
      width = std::min<Index>(halve ? 2 * kLanes : kTileCols, c.cols() - j);
      const auto n_fetching = static_cast<Index>(std::ceil(lines_per_entry * rows * width / 2));
      add_tile(1,
               TileFactors<>{a.data() + i, 1, a.outerStride(), b.data() + j, b.outerStride(),
                             a.rows(), ahead, n_fetching},
               rows, width, &c(i, j), c.outerStride());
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

void add_row_gram(const ArrayView& a, MatrixRef c) {
  // A large result gives the threads enough to share without a copy for each.
  const Index n_parts = a.rows > 1500 ? 1 : threads_for(0.5 * c.size() * a.cols);
  parallel_sum(a.cols, kDepth, n_parts, c, [&](Index begin, Index end, MatrixRef own) {
    // Each stretch is used by all the panels while it is in cache, and is converted only once.
    const Index step = n_parts > 1 || is_serial() ? kDepth : a.is_native() ? end : kConvertedDepth;
    // The padding keeps the rows from aliasing in the cache.
    Matrix converted =
        a.is_native() ? Matrix() : uninitialised(a.rows, std::min(step, a.cols) + kLanes);
    for (Index first = begin; first < end; first += step) {
      ArrayView columns = a.block(0, first, a.rows, std::min(step, end - first));
      if (!a.is_native()) {
        parallel_ranges(a.rows, 8, threads_for(16.0 * converted.size()),
                        [&](Index, Index top, Index bottom) {
                          if (top < bottom)
                            columns.middle_rows(top, bottom - top)
                                .copy_to(&converted(top, 0), converted.cols());
                        });
        columns = converted.leftCols(columns.cols);
      }
      add_product(1, columns, columns.transposed(), own, Part::upper);
    }
  });
}

}  // namespace ridgekit

#include "linalg/qr.hpp"

#include "linalg/row_operations.hpp"
#include "linalg/tile.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

using simd::kLanes;
using simd::Vec;

constexpr int kPanel = kTileRows;

// Up to kPanel reflections. Reflection a acts on row a of the panel's part of r and on the block.
struct Panel {
  Matrix vectors;  // a row per reflection, padded with zeros
  double tau[kPanel];
  double overlap[kPanel][kPanel];  // of vector a with an earlier one
};

// `r` starts at the panel's first diagonal entry. Columns count to kPanel - 1 are only reflected.
void factor_panel(Panel& panel, Index count, Index width, MatrixRef r) {
  const Index length = panel.vectors.cols();
  double* const columns = panel.vectors.data();
  for (Index a = 0; a < count; ++a) {
    double* const pivot = columns + a * length;
    Vec sums[kPanel] = {};
    for (Index i = 0; i < length; i += kLanes) {
      const Vec value = simd::load(pivot + i);
      RIDGEKIT_UNROLL
      for (int b = 0; b < kPanel; ++b)
        sums[b] = simd::fma(value, simd::load(columns + b * length + i), sums[b]);
    }
    double dots[kPanel];
    RIDGEKIT_UNROLL
    for (int b = 0; b < kPanel; ++b) dots[b] = simd::sum(sums[b]);
    const Reflection reflection(r(a, a), dots[a]);
    r(a, a) = reflection.image;
    panel.tau[a] = reflection.tau;
    for (Index b = 0; b < a; ++b) panel.overlap[a][b] = dots[b] * reflection.tail_scale;
    for (Index i = 0; i < length; i += kLanes)
      simd::store(pivot + i, simd::load(pivot + i) * reflection.tail_scale);
    for (Index b = a + 1; b < width; ++b) {
      const double amount = reflection.tau * (r(a, b) + dots[b] * reflection.tail_scale);
      r(a, b) -= amount;
      add_scaled(-amount, pivot, length, columns + b * length);
    }
  }
}

// Applies the panel to one strip of columns, whose amounts never leave the registers.
template <int Vectors>
void reflect_strip(const Panel& panel, Index count, Index width, double* r, Index r_stride,
                   double* block, Index block_stride, Index n_rows, Lookahead* ahead) {
  const double* const vectors = panel.vectors.data();
  const Index length = panel.vectors.cols();
  Vec amounts[kPanel][Vectors] = {};
  accumulate_tile({vectors, length, 1, block, block_stride, n_rows, ahead, ahead ? n_rows / 2 : 0},
                  amounts);
  RIDGEKIT_UNROLL
  for (int a = 0; a < kPanel; ++a) {
    RIDGEKIT_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      if (a >= count) {
        amounts[a][v] = Vec{};
        continue;
      }
      double* const at = r + a * r_stride + v * kLanes;
      const Index lanes = v < Vectors - 1 ? kLanes : width - v * kLanes;
      const Vec old = simd::load_first(at, lanes);
      Vec amount = -(amounts[a][v] + old);
      RIDGEKIT_UNROLL
      for (int b = 0; b < a; ++b)
        amount = simd::fma(simd::splat(-panel.overlap[a][b]), amounts[b][v], amount);
      amounts[a][v] = amount * panel.tau[a];
      simd::store_first(at, old + amounts[a][v], lanes);
    }
  }
  for (Index i = 0; i < n_rows; ++i, block += block_stride) {
    Vec row[Vectors];
    RIDGEKIT_UNROLL
    for (int v = 0; v < Vectors; ++v) row[v] = simd::load(block + v * kLanes);
    RIDGEKIT_UNROLL
    for (int a = 0; a < kPanel; ++a) {
      const Vec value = simd::splat(vectors[a * length + i]);
      RIDGEKIT_UNROLL
      for (int v = 0; v < Vectors; ++v) row[v] = simd::fma(value, amounts[a][v], row[v]);
    }
    RIDGEKIT_UNROLL
    for (int v = 0; v < Vectors; ++v) simd::store(block + v * kLanes, row[v]);
  }
}

// Up to this many rows are quicker taken one by one than as a block.
constexpr Index kMostRotatedRows = 2;
// Rows of the factor that meet each vector of a new row while it is in a register.
constexpr int kRotations = 4;

// Givens rotations of `row` into rows [first, first + Count) of r.
template <int Count>
void rotate_into(double* row, Index first, MatrixRef r) {
  const Index q = r.cols(), stride = r.outerStride();
  double* const top = &r(first, 0);
  double cosines[Count], sines[Count];
  RIDGEKIT_UNROLL
  for (int a = 0; a < Count; ++a) {
    double* const own = top + a * stride;
    const double head = own[first + a], tail = row[first + a];
    cosines[a] = 1;
    sines[a] = 0;
    const double length = own[first + a] = Reflection(head, tail * tail).image;
    if (length == head) continue;  // only for a negligible tail: any other turns the sign
    cosines[a] = head / length;
    sines[a] = tail / length;
    for (Index j = first + a + 1; j < first + Count; ++j) {
      const double old = own[j];
      own[j] = cosines[a] * old + sines[a] * row[j];
      row[j] = cosines[a] * row[j] - sines[a] * old;
    }
  }
  const auto step = [&](Index j, Index count) __attribute__((always_inline)) {
    Vec left = simd::load_first(row + j, count);
    RIDGEKIT_UNROLL
    for (int a = 0; a < Count; ++a) {
      const Vec old = simd::load_first(top + a * stride + j, count),
                cosine = simd::splat(cosines[a]);
      simd::store_first(top + a * stride + j, simd::fma(cosine, old, sines[a] * left), count);
      left = simd::fma(cosine, left, -sines[a] * old);
    }
    simd::store_first(row + j, left, count);
  };
  Index j = first + Count;
  for (; j + kLanes <= q; j += kLanes) step(j, kLanes);
  if (j < q) step(j, q - j);
}

// absorb_block() for one row, in a single pass along the rows of r.
void absorb_row(double* row, MatrixRef r) {
  Index first = 0;
  for (; first + kRotations <= r.rows(); first += kRotations)
    rotate_into<kRotations>(row, first, r);
  for (; first < r.rows(); ++first) rotate_into<1>(row, first, r);
}

}  // namespace

void absorb_block(MatrixRef block, MatrixRef r, Lookahead* ahead) {
  const Index p = r.rows(), q = r.cols(), n_rows = block.rows();
  if (n_rows <= kMostRotatedRows) {
    for (Index i = 0; i < n_rows; ++i) absorb_row(block.row(i).data(), r);
    return;
  }
  Panel panel;
  panel.vectors.setZero(kPanel, simd::padded(n_rows));
  for (Index first = 0; first < p; first += kPanel) {
    const Index count = std::min<Index>(kPanel, p - first),
                width = std::min<Index>(kPanel, q - first);
    if (q > 1024) check_interrupt();
    ArrayView(block.middleCols(first, width).transpose())
        .copy_to(panel.vectors.data(), panel.vectors.cols());
    factor_panel(panel, count, width, r.block(first, first, count, width));
    if (count < width)
      ArrayView(panel.vectors.block(count, 0, width - count, n_rows).transpose())
          .copy_to(block.data() + p, block.outerStride());
    for (Index j = first + width; j < q; j += kTileCols) {
      const Index strip = std::min<Index>(kTileCols, q - j);
      simd::with_constant<kTileVectors>(ceil_div(strip, kLanes), [&](auto n_vectors) {
        reflect_strip<n_vectors>(panel, count, strip, &r(first, j), r.outerStride(),
                                 block.data() + j, block.outerStride(), n_rows, ahead);
      });
    }
  }
}

Vector absorb_rows(const ArrayView& rows, MatrixRef r) {
  const Index p = r.rows(), q = r.cols(), step = std::min(qr_block_rows(q), rows.rows);
  Matrix buffer = Matrix::Zero(step, simd::padded(q));
  Vector left = Vector::Zero(q - p);
  for (Index first = 0; first < rows.rows; first += step) {
    check_interrupt();
    const Index count = std::min(step, rows.rows - first);
    rows.middle_rows(first, count).copy_to(buffer.data(), buffer.cols());
    Index skipped = 0;
    while (skipped + kPanel <= p && buffer.block(0, skipped, count, kPanel).isZero(0))
      skipped += kPanel;
    absorb_block(buffer.block(0, skipped, count, q - skipped),
                 r.bottomRightCorner(p - skipped, q - skipped));
    for (Index i = 0; i < count; ++i) left += buffer.row(i).segment(p, q - p).cwiseAbs2();
  }
  return left;
}

Index qr_block_rows(Index n_cols) { return n_cols <= 600 ? 128 : 64; }

Matrix triangle_of(const ArrayView& rows) {
  Matrix r = zeros(rows.cols, rows.cols);
  absorb_rows(rows, r);
  return r;
}

double log_gram_determinant(ConstMatrixRef r) {
  double sum = 0;
  for (Index i = 0; i < r.rows(); ++i) sum += 2 * std::log(std::abs(r(i, i)));
  return sum;
}

}  // namespace ridgekit

// A caller's two-dimensional array, read in place whatever its type, strides and alignment.
#pragma once

#include <cstdint>

#include "runtime/matrix.hpp"

namespace ridgekit {

enum class ScalarType : std::uint8_t {
  float64,
  float32,
  float16,
  int64,
  int32,
  int16,
  int8,
  uint64,
  uint32,
  uint16,
  uint8,
  boolean
};

using CacheLines = std::vector<const char*>;

struct ArrayView {
  const char* data = nullptr;
  Index rows = 0, cols = 0;
  Index row_stride = 0, col_stride = 0;  // in bytes, of any sign
  ScalarType type = ScalarType::float64;
  bool byte_swapped = false;

  ArrayView() = default;
  ArrayView(const double* values, Index n_rows, Index n_cols, Index row_step, Index col_step)
      : data(reinterpret_cast<const char*>(values)),
        rows(n_rows),
        cols(n_cols),
        row_stride(row_step * Index{sizeof(double)}),
        col_stride(col_step * Index{sizeof(double)}) {}
  // Views a matrix, a block of one or its transpose().
  template <class Derived>
  ArrayView(const Eigen::MatrixBase<Derived>& matrix)
      : ArrayView(matrix.derived().data(), matrix.rows(), matrix.cols(),
                  matrix.derived().rowStride(), matrix.derived().colStride()) {}

  bool empty() const { return rows == 0 || cols == 0; }

  ArrayView block(Index row, Index col, Index n_rows, Index n_cols) const {
    ArrayView part = *this;
    part.data += row * row_stride + col * col_stride;
    part.rows = n_rows;
    part.cols = n_cols;
    return part;
  }
  ArrayView middle_rows(Index first, Index count) const { return block(first, 0, count, cols); }
  ArrayView column(Index col) const { return block(0, col, rows, 1); }
  ArrayView transposed() const {
    ArrayView flipped = *this;
    std::swap(flipped.rows, flipped.cols);
    std::swap(flipped.row_stride, flipped.col_stride);
    return flipped;
  }

  // Converts to float64, with row i at out + i * out_stride. Vectorised for float64 and float32
  // that are contiguous along either axis.
  void copy_to(double* out, Index out_stride) const;
  Matrix to_matrix() const;
  // Appends an address in each cache line of the array, unless it is thinly scattered.
  void list_cache_lines(CacheLines& lines) const;
  double operator()(Index row, Index col) const;
};

struct Entry {
  Index row, col;
  double value;
};

// The first entry, by rows, for which `is_wanted` holds.
std::optional<Entry> find_entry(const ArrayView& array, bool (*is_wanted)(double));

}  // namespace ridgekit

// The one interface to a matrix of rows. An ArrayView reads a caller's array in place, whatever its
// type, strides and alignment, or any LazyMatrix: sparse, categorical, a kernel or whitened.
#pragma once

#include <cstdint>

#include "runtime/function_ref.hpp"
#include "runtime/lookahead.hpp"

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

template <std::floating_point Scalar>
inline constexpr ScalarType kTypeOf =
    std::is_same_v<Scalar, float> ? ScalarType::float32 : ScalarType::float64;

struct ArrayView;
class SparseMatrix;

// The worst value of a row.
enum class Fault : std::uint8_t { none, nan, infinity };

// What a choice of method may depend on, beside the shape.
struct MatrixTraits {
  bool is_sparse = false;      // it has entries(), and multiplies quickly only by whole rows
  bool has_dear_rows = false;  // a lone row costs far more than its share of a block
  bool is_semidefinite = false;
  double rank_bound = kInfinity;
};

// A matrix that is not stored as an array, and yields its entries a block at a time, to any thread.
// Only copy_block is required. The rest are shorter ways, which callers reach through an ArrayView.
class LazyMatrix {
 public:
  LazyMatrix(Index n_rows, Index n_cols) : rows(n_rows), cols(n_cols) {}
  LazyMatrix(const LazyMatrix&) = delete;
  virtual ~LazyMatrix() = default;

  // Fills `out` with the block that starts at (row, col), or with that block's transpose.
  virtual void copy_block(Index row, Index col, MatrixRef out) const = 0;
  virtual void copy_transposed(Index row, Index col, MatrixRef out) const;
  // c += scale * part b for a view of this, if there is a better way than by blocks.
  virtual bool add_product(double /*scale*/, const ArrayView& /*part*/, const ArrayView& /*b*/,
                           MatrixRef /*c*/) const {
    return false;
  }
  // Lists the memory that copying a view of this will read, so that it can be fetched early.
  virtual void announce(const ArrayView& /*part*/, Lookahead&) const {}
  // As ArrayView::mark_faults for a view of this, if there is a better way than by blocks.
  virtual bool mark_faults(const ArrayView& /*part*/, Fault* /*faults*/) const { return false; }
  // As ArrayView::visit_row, on the same condition.
  virtual bool visit_row(Index /*row*/, FunctionRef<void(Index, double)>) const { return false; }
  // A matrix of the same kind, or null where reading the picks in place serves as well.
  virtual std::unique_ptr<LazyMatrix> pick_rows(std::span<const Index>) const { return {}; }
  virtual std::unique_ptr<LazyMatrix> pick_columns(std::span<const Index>) const { return {}; }
  // Empty unless it is quicker than entry by entry.
  virtual Vector diagonal() const { return {}; }
  // Given exactly if traits.is_sparse.
  virtual const SparseMatrix* entries() const { return nullptr; }

  Index rows, cols;
  MatrixTraits traits;
};

struct ArrayView {
  const char* data = nullptr;
  Index rows = 0, cols = 0;
  Index row_stride = 0, col_stride = 0;  // in bytes, of any sign
  ScalarType type = ScalarType::float64;
  bool byte_swapped = false;
  // A view of a lazy matrix has a corner in it instead of data and strides.
  bool is_flipped = false;
  const LazyMatrix* lazy = nullptr;
  Index first_row = 0, first_col = 0;

  ArrayView() = default;
  ArrayView(const LazyMatrix& matrix) : rows(matrix.rows), cols(matrix.cols), lazy(&matrix) {}
  template <std::floating_point Scalar>
  ArrayView(const Scalar* values, Index n_rows, Index n_cols, Index row_step, Index col_step)
      : data(reinterpret_cast<const char*>(values)),
        rows(n_rows),
        cols(n_cols),
        row_stride(row_step * Index{sizeof(Scalar)}),
        col_stride(col_step * Index{sizeof(Scalar)}),
        type(kTypeOf<Scalar>) {}
  // Views a matrix, a block of one or its transpose().
  template <class Derived>
  ArrayView(const Eigen::MatrixBase<Derived>& matrix)
      : ArrayView(matrix.derived().data(), matrix.rows(), matrix.cols(),
                  matrix.derived().rowStride(), matrix.derived().colStride()) {}

  bool empty() const { return rows == 0 || cols == 0; }
  // Whether this is all of a lazy matrix, the right way round.
  bool is_whole_lazy() const {
    return lazy && !is_flipped && rows == lazy->rows && cols == lazy->cols;
  }
  MatrixTraits traits() const { return is_whole_lazy() ? lazy->traits : MatrixTraits(); }
  bool is_sparse() const { return traits().is_sparse; }
  // For the methods that exist only for a sparse matrix. Any other throws std::logic_error.
  const SparseMatrix& entries() const;
  // Whether `data` can be read as aligned values of this type.
  template <class Scalar = double>
  bool is_native() const {
    return !lazy && type == kTypeOf<Scalar> && !byte_swapped &&
           (reinterpret_cast<std::uintptr_t>(data) | row_stride | col_stride) % sizeof(Scalar) == 0;
  }
  // Whether every entry is an integer of at most 8 bits.
  bool holds_bytes() const {
    return type == ScalarType::int8 || type == ScalarType::uint8 || type == ScalarType::boolean;
  }
  // Whether blocks are quicker to read as they are than transposed.
  bool lies_by_rows() const {
    return lazy ? !is_flipped : std::abs(col_stride) <= std::abs(row_stride);
  }
  bool is_dense_rows() const {
    return is_native() && (cols == 1 || col_stride == sizeof(double)) &&
           row_stride == cols * Index{sizeof(double)};
  }

  ArrayView block(Index row, Index col, Index n_rows, Index n_cols) const {
    ArrayView part = *this;
    part.data += row * row_stride + col * col_stride;
    part.first_row += row;
    part.first_col += col;
    part.rows = n_rows;
    part.cols = n_cols;
    return part;
  }
  ArrayView middle_rows(Index first, Index count) const { return block(first, 0, count, cols); }
  ArrayView column(Index col) const { return block(0, col, rows, 1); }
  ArrayView transposed() const {
    ArrayView flipped = *this;
    flipped.is_flipped = !is_flipped;
    std::swap(flipped.first_row, flipped.first_col);
    std::swap(flipped.rows, flipped.cols);
    std::swap(flipped.row_stride, flipped.col_stride);
    return flipped;
  }

  // Converts, with row i at out + i * out_stride. Vectorised for floats and bytes that are
  // contiguous along either axis.
  void copy_to(double* out, Index out_stride) const;
  void copy_to(float* out, Index out_stride) const;
  // Entry j of row picks[i] goes to out[i * row_step + j * col_step].
  void copy_rows_to(std::span<const Index> picks, double* out, Index row_step,
                    Index col_step) const;
  // Requests these rows from memory now, for a copy that comes a little later. The copy itself
  // requests all but its first kRowsAhead.
  static constexpr size_t kRowsAhead = 32;
  void fetch_rows(std::span<const Index> picks) const;
  Matrix to_matrix() const;
  // Adds the array's memory, unless it is thinly scattered.
  void announce(Lookahead& ahead) const;
  double operator()(Index row, Index col) const;
  Vector diagonal() const;
  // Raises faults[i] to the fault of row i.
  void mark_faults(Fault* faults) const;
  // Calls visit(column, value) for the entries of a row, of which it may skip any that are zero.
  void visit_row(Index row, FunctionRef<void(Index, double)> visit) const;
};

inline Matrix transpose_of(const ArrayView& array) { return array.transposed().to_matrix(); }

struct Entry {
  Index row, col;
  double value;
};

// The first entry, by rows, for which `is_wanted` holds. It is quicker if that cannot be a finite
// one.
std::optional<Entry> find_entry(const ArrayView& array, bool (*is_wanted)(double),
                                bool is_never_finite = false);

// Whether any value is NaN or infinite.
bool has_non_finite(const double* values, Index size);
Fault fault_of(const double* values, Index size);

}  // namespace ridgekit

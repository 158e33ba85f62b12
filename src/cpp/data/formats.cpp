#include "data/formats.hpp"

#include <atomic>

#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

BadInput malformed(const std::string& fault) {
  return BadInput("the sparse X is malformed: " + fault);
}

template <class Scalar>
const Scalar* in_place(const ArrayView& column, ScalarType type) {
  const bool fits = column.type == type && !column.byte_swapped &&
                    column.row_stride == sizeof(Scalar) &&
                    reinterpret_cast<std::uintptr_t>(column.data) % sizeof(Scalar) == 0;
  return fits ? reinterpret_cast<const Scalar*>(column.data) : nullptr;
}

// The first `count` entries, each in [0, limit).
template <class Integer>
std::vector<Integer> read_indices(const ArrayView& column, Index count, Index limit,
                                  const char* name) {
  constexpr Index kStep = 1024;
  std::vector<Integer> indices;
  reserve_huge(indices, count);
  indices.resize(count);
  double block[kStep];
  for (Index first = 0; first < count; first += kStep) {
    const Index size = std::min(kStep, count - first);
    column.middle_rows(first, size).copy_to(block, 1);
    for (Index i = 0; i < size; ++i) {
      if (!(block[i] >= 0 && block[i] < limit))
        throw malformed(bad_value(name, block[i], kNoIndex, first + i,
                                  "it must be from 0 to " + std::to_string(limit - 1))
                            .what());
      indices[first + i] = static_cast<Integer>(block[i]);
    }
  }
  return indices;
}

bool is_canonical(const Compressed& runs, Index width) {
  const Index n_parts = threads_for(4.0 * runs.size());
  std::vector<char> is_good(n_parts);
  runs.for_even_ranges(n_parts, [&](Index part, Index begin, Index end) {
    // Every place where the indices fail to rise must be the start of a run.
    const std::int32_t* const indices = runs.indices;
    const Index start = runs.starts[begin];
    Index n_falls = 0;
    for (Index e = start + 1, stop = runs.starts[end]; e < stop; ++e)
      n_falls += indices[e] <= indices[e - 1];
    for (Index run = begin; run < end; ++run) {
      const Index first = runs.starts[run], stop = runs.starts[run + 1];
      if (first == stop) continue;
      if (indices[first] < 0 || indices[stop - 1] >= width) return;
      n_falls -= first > start && indices[first] <= indices[first - 1];
    }
    is_good[part] = n_falls == 0;
  });
  return std::ranges::count(is_good, 0) == 0;
}

// For owned entries whose indices never fall.
void sum_repeats(Compressed& runs) {
  Index kept = 0;
  for (Index run = 0, e = 0; run < runs.n_runs(); runs.starts[++run] = kept) {
    for (const Index first = kept; e < runs.starts[run + 1]; ++e) {
      if (kept > first && runs.indices[e] == runs.indices[kept - 1]) {
        runs.owned_values[kept - 1] += runs.values[e];
      } else {
        runs.owned_indices[kept] = runs.indices[e];
        runs.owned_values[kept++] = runs.values[e];
      }
    }
  }
}

Compressed runs_of_coordinates(const SparseArrays& arrays) {
  const Index size = arrays.values.rows;
  if (arrays.outer.rows != size) throw malformed("its rows and its values differ in number");
  const auto rows = read_indices<std::int32_t>(arrays.outer, size, arrays.n_rows, "row"),
             cols = read_indices<std::int32_t>(arrays.inner, size, arrays.n_cols, "col");
  const Matrix values = arrays.values.to_matrix();
  Compressed runs;
  runs.starts.assign(arrays.n_rows + 1, 0);
  for (const Index row : rows) ++runs.starts[row + 1];
  std::partial_sum(runs.starts.begin(), runs.starts.end(), runs.starts.begin());
  Indices places = runs.starts;
  runs.owned_indices.resize(size);
  runs.owned_values.resize(size);
  for (Index e = 0; e < size; ++e) {
    runs.owned_indices[places[rows[e]]] = cols[e];
    runs.owned_values[places[rows[e]]++] = values(e);
  }
  runs.own();
  return runs;
}

Compressed runs_of_offsets(const SparseArrays& arrays, Index n_runs, Index width) {
  if (arrays.outer.rows != n_runs + 1)
    throw malformed("indptr has " + std::to_string(arrays.outer.rows) + " entries and needs " +
                    std::to_string(n_runs + 1));
  Compressed runs;
  runs.starts = read_indices<Index>(arrays.outer, n_runs + 1, arrays.values.rows + 1, "indptr");
  if (runs.starts[0] != 0 || !std::ranges::is_sorted(runs.starts))
    throw malformed("indptr must start at 0 and never fall");
  runs.indices = in_place<std::int32_t>(arrays.inner, ScalarType::int32);
  if (!runs.indices || !is_canonical(runs, width)) {
    runs.owned_indices = read_indices<std::int32_t>(arrays.inner, runs.size(), width, "indices");
    runs.indices = runs.owned_indices.data();
  }
  runs.values = in_place<double>(arrays.values, ScalarType::float64);
  if (!runs.values) {
    reserve_huge(runs.owned_values, runs.size());
    runs.owned_values.resize(runs.size());
    parallel_ranges(runs.size(), 64, threads_for(8.0 * runs.size()),
                    [&](Index, Index begin, Index end) {
                      arrays.values.middle_rows(begin, end - begin)
                          .transposed()
                          .copy_to(runs.owned_values.data() + begin, end - begin);
                    });
    runs.values = runs.owned_values.data();
  }
  return runs;
}

// Vectors side by side.
class ColumnList final : public LazyMatrix {
 public:
  ColumnList(Index n_rows, std::vector<ArrayView> columns)
      : LazyMatrix(n_rows, std::ssize(columns)), columns_(std::move(columns)) {}

  void copy_block(Index row, Index col, MatrixRef out) const override {
    constexpr Index kHeight = 128, kWidth = 16;
    double tile[kWidth * kHeight];
    for (Index j = 0; j < out.cols(); j += kWidth) {
      for (Index i = 0; i < out.rows(); i += kHeight) {
        const Index height = std::min(kHeight, out.rows() - i),
                    width = std::min(kWidth, out.cols() - j);
        auto by_columns = Matrix::Map(tile, width, height);
        copy_transposed(row + i, col + j, by_columns);
        ArrayView(tile, height, width, 1, height).copy_to(&out(i, j), out.outerStride());
      }
    }
  }

  void copy_transposed(Index row, Index col, MatrixRef out) const override {
    for (Index j = 0; j < out.rows(); ++j)
      columns_[col + j].middle_rows(row, out.cols()).transposed().copy_to(&out(j, 0), out.cols());
  }

 private:
  std::vector<ArrayView> columns_;
};

// The vectors as one array, if they lie evenly spaced, as the columns of a pandas block do.
std::optional<ArrayView> as_one_array(const std::vector<ArrayView>& vectors) {
  ArrayView whole = vectors[0];
  whole.cols = std::ssize(vectors);
  const auto address = [&](Index j) { return reinterpret_cast<std::intptr_t>(vectors[j].data); };
  if (whole.cols > 1) whole.col_stride = address(1) - address(0);
  for (Index j = 0; j < whole.cols; ++j)
    if (address(j) != address(0) + j * whole.col_stride || vectors[j].type != whole.type ||
        vectors[j].byte_swapped != whole.byte_swapped || vectors[j].row_stride != whole.row_stride)
      return {};
  return whole;
}

// An index out of range reads NaN, which shows in the result.
struct CheckedVector {
  double operator[](size_t j) const {
    if (j >= size) [[unlikely]]
      return kNaN;
    return values[j];
  }

  const double* values;
  size_t size;
};

template <class Scalar, class Integer>
bool multiply_unread_as(const SparseArrays& x, const double* coef, double intercept, double* out) {
  constexpr ScalarType kIndexType = sizeof(Integer) == 4 ? ScalarType::int32 : ScalarType::int64;
  constexpr Index kTaskEntries = 1 << 16;
  const auto* const values = in_place<Scalar>(x.values, kTypeOf<Scalar>);
  const auto *const starts = in_place<Integer>(x.outer, kIndexType), *const columns =
                                                                         in_place<Integer>(
                                                                             x.inner, kIndexType);
  const Index size = x.values.rows;
  if (!values || !starts || !columns || starts[0] != 0 || x.inner.rows != size) return false;
  const auto fill = [=, slopes = CheckedVector{coef, size_t(x.n_cols)}](Index first, Index count) {
    for (Index row = first; row < first + count; ++row) {
      const Index begin = starts[row], end = starts[row + 1];
      if (begin < 0 || end < begin || end > size) return false;
      out[row] = intercept + sparse_dot(columns + begin, values + begin, end - begin, slopes);
    }
    return !has_non_finite(out + first, count);
  };
  std::atomic<bool> is_sound = true;
  parallel_blocks(x.n_rows, ceil_div(x.n_rows, 1 + size / kTaskEntries),
                  threads_for(kEntryCost * size), [&](Index first, Index count) {
                    if (is_sound && !fill(first, count)) is_sound = false;
                  });
  return is_sound;
}

}  // namespace

bool multiply_unread(const SparseArrays& x, const ArrayView& coef, double intercept, double* out) {
  const double* const slopes = in_place<double>(coef, ScalarType::float64);
  if (!slopes) return false;
  return multiply_unread_as<double, std::int32_t>(x, slopes, intercept, out) ||
         multiply_unread_as<float, std::int32_t>(x, slopes, intercept, out) ||
         multiply_unread_as<double, std::int64_t>(x, slopes, intercept, out) ||
         multiply_unread_as<float, std::int64_t>(x, slopes, intercept, out);
}

std::unique_ptr<SparseMatrix> one_hot(Index n_rows, Index n_cols,
                                      const std::vector<CodedColumn>& categories) {
  Compressed runs;
  runs.starts.resize(n_rows + 1);
  runs.owned_indices.resize(n_rows * categories.size());
  Index size = 0;
  for (Index i = 0; i < n_rows; runs.starts[++i] = size) {
    for (const auto& [codes, columns] : categories) {
      runs.owned_indices[size] = static_cast<std::int32_t>(columns[codes[i]]);
      size += columns[codes[i]] >= 0;
    }
  }
  runs.owned_values.assign(size, 1);
  runs.own();
  return std::make_unique<SparseMatrix>(n_rows, n_cols, std::move(runs), true);
}

std::unique_ptr<SparseMatrix> beside_vectors(const SparseMatrix& scattered,
                                             std::vector<ArrayView> vectors, Indices places) {
  SparseParts parts{std::move(places), ArrayView().middle_rows(0, scattered.rows), &scattered};
  if (const auto whole = vectors.empty() ? parts.dense : as_one_array(vectors)) {
    parts.dense = *whole;
  } else {
    parts.owned_dense = std::make_unique<ColumnList>(scattered.rows, std::move(vectors));
    parts.dense = *parts.owned_dense;
  }
  return std::make_unique<SparseMatrix>(std::move(parts));
}

std::unique_ptr<SparseMatrix> read_sparse(const SparseArrays& arrays) {
  if (std::max(arrays.n_rows, arrays.n_cols) > std::numeric_limits<std::int32_t>::max())
    throw BadInput("a sparse X may have at most 2,147,483,647 rows and columns");
  if (arrays.inner.rows != arrays.values.rows)
    throw malformed("its indices and its values differ in number");
  require_memory(2.0 * (arrays.n_rows + arrays.n_cols), "the offsets of the sparse X",
                 "drop its empty rows and columns");
  bool is_by_rows = arrays.format != SparseArrays::Format::csc;
  const Index width = is_by_rows ? arrays.n_cols : arrays.n_rows;
  Compressed runs =
      arrays.format == SparseArrays::Format::coo
          ? runs_of_coordinates(arrays)
          : runs_of_offsets(arrays, is_by_rows ? arrays.n_rows : arrays.n_cols, width);
  if (!runs.owned_indices.empty() && !is_canonical(runs, width)) {
    // Turning the matrix round sorts it.
    runs = runs.transposed(width);
    is_by_rows = !is_by_rows;
    sum_repeats(runs);
    if (arrays.values.type == ScalarType::boolean)
      for (double& value : runs.owned_values) value = std::min(value, 1.0);
  }
  return std::make_unique<SparseMatrix>(arrays.n_rows, arrays.n_cols, std::move(runs), is_by_rows);
}

}  // namespace ridgekit

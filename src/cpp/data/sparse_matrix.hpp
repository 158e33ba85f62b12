// A sparse X, which any part of the core can read as blocks and some exploit.
#pragma once

#include <cstdint>
#include <mutex>
#include "runtime/array_view.hpp"
#include "runtime/function_ref.hpp"

namespace ridgekit {

// What a multiply-add on a stored entry costs, in those of a dense product.
inline constexpr double kEntryCost = 24;

// Rows or columns as runs of entries, with indices rising and distinct within a run.
struct Compressed {
  Index n_runs() const { return std::ssize(starts) - 1; }
  Index size() const { return starts.back(); }
  // Points `indices` and `values` at the owned arrays.
  void own();
  // Makes the owned arrays this long, and points at them.
  void allocate(Index n_entries);
  // With `places`, index j becomes run places[j], or is left out if that is negative.
  Compressed transposed(Index width, std::span<const std::int32_t> places = {}) const;
  // The same renumbering within the runs, for places that rise.
  Compressed select(std::span<const std::int32_t> places) const;
  // Runs body(part, begin, end) on threads, for ranges of runs with about equally many entries.
  void for_even_ranges(Index n_parts, FunctionRef<void(Index, Index, Index)> body) const;
  Compressed pick(std::span<const Index> runs) const;

  Indices starts{0};
  const std::int32_t* indices = nullptr;
  const double* values = nullptr;
  std::vector<std::int32_t> owned_indices;
  std::vector<double> owned_values;
};

// Consecutive columns.
struct ColumnRange {
  Index size() const { return end - begin; }
  bool holds(Index j) const { return begin <= j && j < end; }

  Index begin = 0, end = 0;
};

// What the cost of a route depends on.
struct SparseProfile {
  double n_entries = 0;
  double n_pairs = 0;  // the squares of the rows' numbers of entries, outside the dense columns
  double n_column_pairs = 0;  // the same of all the columns
  Index n_dense = 0;
  // The most columns of which no row has two, as in a one-hot block. Their Gram matrix is diagonal.
  ColumnRange disjoint{};
};

class SparseMatrix;

// A split matrix: some columns as a dense array, and the others as entries.
struct SparseParts {
  Indices dense_columns;  // rising
  ArrayView dense;
  const SparseMatrix* scattered = nullptr;  // of the whole shape, and empty in the dense columns

  Matrix owned_values{};
  std::unique_ptr<LazyMatrix> owned_dense{}, owned_scattered{};
};

// It is given by rows, by columns or in parts, and builds each other form on first use.
class SparseMatrix final : public LazyMatrix {
 public:
  SparseMatrix(Index n_rows, Index n_cols, Compressed entries, bool is_by_rows);
  explicit SparseMatrix(SparseParts parts);

  const Compressed& by_rows() const { return oriented(true); }
  const Compressed& by_columns() const { return oriented(false); }
  // The orientation at hand, and whether it is by rows.
  std::pair<const Compressed&, bool> as_given() const {
    return {oriented(is_by_rows_), is_by_rows_};
  }
  // With the well-filled columns dense.
  const SparseParts& parts() const;
  SparseParts with_dense_columns(Indices columns) const;
  const SparseProfile& profile() const;
  const Indices& column_counts() const { return profile(), counts_; }

  void copy_block(Index row, Index col, MatrixRef out) const override;
  void copy_transposed(Index row, Index col, MatrixRef out) const override;
  bool add_product(double scale, const ArrayView& part, const ArrayView& b,
                   MatrixRef c) const override;
  bool mark_faults(const ArrayView& part, Fault* faults) const override;
  bool visit_row(Index row, FunctionRef<void(Index, double)> visit) const override;
  std::unique_ptr<LazyMatrix> pick_rows(std::span<const Index> picks) const override;
  std::unique_ptr<LazyMatrix> pick_columns(std::span<const Index> picks) const override;
  const SparseMatrix* entries() const override { return this; }

  bool is_finite() const;

 private:
  const Compressed& oriented(bool by_rows) const;
  bool has(bool by_rows) const;
  Compressed join_parts() const;
  void add_product_by_parts(double scale, const ArrayView& part, const ArrayView& b,
                            MatrixRef c) const;

  bool is_by_rows_ = true, is_in_parts_ = false;  // as given
  mutable std::optional<Compressed> runs_[2];     // by columns and by rows
  mutable std::optional<SparseParts> parts_;
  mutable std::optional<SparseProfile> profile_;
  mutable Indices counts_, filled_columns_;  // found with the profile
  mutable std::recursive_mutex mutex_;
};

// Of any matrix. A dense one has infinitely many pairs, so no route by entries pays for it.
SparseProfile profile_of(const ArrayView& x);

template <class Integer, class Scalar, class Dense>
double sparse_dot(const Integer* indices, const Scalar* values, Index size, const Dense dense) {
  double even = 0, odd = 0;
  for (Index e = 0; e + 1 < size; e += 2) {
    even += values[e] * dense[indices[e]];
    odd += values[e + 1] * dense[indices[e + 1]];
  }
  return even + odd + (size % 2 ? values[size - 1] * dense[indices[size - 1]] : 0);
}

// Whether add_sparse_gram() is faster than products of dense blocks.
bool is_worth_sparse_gram(const Compressed& runs, Index width);
bool is_worth_sparse_gram(double n_pairs, Index n_runs, Index width);

// The upper part of the sum over runs x of weights[run] x x'.
void add_sparse_gram(const Compressed& runs, const Vector& weights, MatrixRef gram);

}  // namespace ridgekit

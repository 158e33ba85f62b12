// A sparse X, which any part of the core can read as blocks and some exploit.
#pragma once

#include <cstdint>
#include <mutex>
#include "runtime/array_view.hpp"

namespace ridgekit {

// Rows or columns as runs of entries, with indices rising and distinct within a run.
struct Compressed {
  Index n_runs() const { return std::ssize(starts) - 1; }
  Index size() const { return starts.back(); }
  // Points `indices` and `values` at the owned arrays.
  void own();
  Compressed transposed(Index width) const;
  Compressed pick(std::span<const Index> runs) const;

  Indices starts{0};
  const std::int32_t* indices = nullptr;
  const double* values = nullptr;
  std::vector<std::int32_t> owned_indices;
  std::vector<double> owned_values;
};

class SparseMatrix final : public LazyMatrix {
 public:
  SparseMatrix(Index n_rows, Index n_cols, Compressed entries, bool is_by_rows);

  // The other orientation is built on first use.
  const Compressed& by_rows() const { return oriented(true); }
  const Compressed& by_columns() const { return oriented(false); }

  // The orientation at hand, and whether it is by rows.
  std::pair<const Compressed&, bool> as_given() const { return {given_, is_by_rows_}; }

  void copy_block(Index row, Index col, MatrixRef out) const override;
  void copy_transposed(Index row, Index col, MatrixRef out) const override;
  bool add_product(double scale, const ArrayView& part, const ArrayView& b,
                   MatrixRef c) const override;

  std::optional<Entry> find_non_finite(bool (*is_wanted)(double)) const;
  bool is_finite() const;
  bool is_finite(Index row) const;

 private:
  const Compressed& oriented(bool by_rows) const;
  bool has_other() const;

  Compressed given_;
  bool is_by_rows_;
  mutable std::optional<Compressed> other_;
  mutable std::mutex mutex_;
};

// Null unless `view` is the whole of a sparse matrix.
const SparseMatrix* sparse_of(const ArrayView& view);

inline double sparse_dot(const std::int32_t* indices, const double* values, Index size,
                         const double* dense) {
  double even = 0, odd = 0;
  for (Index e = 0; e + 1 < size; e += 2) {
    even += values[e] * dense[indices[e]];
    odd += values[e + 1] * dense[indices[e + 1]];
  }
  return even + odd + (size % 2 ? values[size - 1] * dense[indices[size - 1]] : 0);
}

// Whether add_sparse_gram() is faster than products of dense blocks.
bool is_worth_sparse_gram(const Compressed& runs, Index width);

// The upper part of the sum over runs x of weights[run] x x'.
void add_sparse_gram(const Compressed& runs, const Vector& weights, MatrixRef gram);

}  // namespace ridgekit

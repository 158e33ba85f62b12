// The Gram matrix of a sparse X in blocks, of which the largest is diagonal and is kept as one.
#pragma once

#include "summary/split_summary.hpp"

namespace ridgekit {

// The "levels" are columns of which no row has two, and the empty ones. The "rest" are the other
// scattered columns, the dense ones about their mean, and a column of ones if X is centred.
struct EliminatedGram {
  // `summary` must outlive this.
  explicit EliminatedGram(const SplitSummary& summary);

  Index n_rest() const { return rest_gram.rows(); }
  Index n_scattered() const { return scattered_coupling->cols; }

  // With B the levels' products with the rest: into += scale B x, and into += scale B' x.
  void add_coupled(double scale, ConstMatrixRef of_rest, MatrixRef into) const;
  void add_coupled_back(double scale, ConstMatrixRef of_levels, MatrixRef into) const;
  // The upper part of the rest's Gram matrix less B' diag(factors) B.
  Matrix complement(const Vector& factors) const;
  // Adds `scale` times one row of B to `row`.
  void add_coupling_row(double scale, Index level, double* row) const;

  const SplitSummary& split;
  Indices levels, rest;  // features; the ones have none
  Indices faint;         // as in SplitSummary
  Vector level_squares;
  Matrix rest_gram;  // its upper part
  // The columns of B.
  std::unique_ptr<SparseMatrix> scattered_coupling;
  Matrix dense_coupling;
  // The squares of the ones that the levels leave unexplained, which subtraction would round away.
  double ones_within = 0;

  // Each row's entry among the levels, which is zero if it has none, and its scattered rest.
  std::vector<std::int32_t> row_levels;
  Vector row_values;
  Compressed row_rest;
  Indices dense_places;  // of the dense rest, among the split's dense columns

 private:
  void separate_rows(const std::vector<std::int32_t>& places, Index n_scattered);
  Compressed couple_scattered(Index n_scattered) const;
};

}  // namespace ridgekit

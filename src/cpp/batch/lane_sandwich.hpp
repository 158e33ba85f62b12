// Robust variances of one problem in each SIMD lane, from a second pass over its rows.
#pragma once

#include "batch/lane_results.hpp"
#include "batch/lane_rows.hpp"

namespace ridgekit {

// Only the diagonal of C S C is wanted, so S is never formed: each row's influence C z e on the
// estimates is found by substitution, and squared.
class LaneSandwich {
 public:
  LaneSandwich(const ErrorRule& rule, Index n_features, Index n_targets);

  // From the coefficients and the degrees of freedom in `results`, the variances of these columns.
  void find(LaneRows& rows, const Indices& columns, simd::Vec n_samples, LaneResults& results);

  // The caller sets these first. The Gram matrix about the mean, with its penalty, is L D L'.
  LaneVector triangle;         // p x p, with L below the diagonal and L' above it
  LaneVector pivots;           // the inverse of D
  LaneVector origin, offset;   // of [x, y], whose mean is their sum
  simd::Vec inverse_weight{};  // zero without an intercept

 private:
  void find_scores(const LaneChunk& chunk, const Indices& columns, const LaneVector& coef);
  void find_loadings(const LaneChunk& chunk);
  void add_squares(Index count, Index n_columns);
  void add_lagged(Index count, Index n_columns);
  void close_lags(Index n_rows);

  const ErrorRule rule_;
  const Index p_, k_;
  LaneMask has_full_leverage_{};
  // Each of these three has a run of the chunk's rows for each estimate, target, or for all.
  LaneVector loadings_, scores_, factors_;
  // For each column and estimate: the sum of squares, of influences, and the last such sums.
  LaneVector squares_, totals_, history_, column_;
  Index stride_ = 0, n_kept_ = 0, oldest_ = 0;
};

}  // namespace ridgekit

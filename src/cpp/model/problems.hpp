// What every solver sees: independent problems, each with its own shift.
#pragma once

#include "runtime/array_view.hpp"

namespace ridgekit {

// The steps that a fit took, as bits.
enum Method : unsigned {
  kKronecker = 1 << 0,
  kCoupled = 1 << 1,
  kDual = 1 << 2,
  kCholesky = 1 << 3,
  kTridiagonal = 1 << 4,
  kEigen = 1 << 5,
  kLowRank = 1 << 6,
  kQr = 1 << 7,
  kPivotedQr = 1 << 8,
  kRefinement = 1 << 9,
  kConjugateGradient = 1 << 10,
  kCoordinateDescent = 1 << 11,
  kUnconverged = 1 << 12,
  kElimination = 1 << 13,
  kFloat32 = 1 << 14,
  kInt16 = 1 << 15,
};

// Such as "dual+cholesky".
std::string method_name(unsigned methods);

// Column c minimises |X w + b - y|^2 + shifts[c] (w - w0)' Penalty (w - w0), with the rows'
// weights, where y is a target, possibly a rotated one, and w0 is column c of the prior mean.
struct Problems {
  Vector shifts;
  Indices targets{};    // for each column; empty where column c takes target c
  Matrix rotation{};    // empty, or the matrix that Y is multiplied by first
  Matrix prior_mean{};  // empty for zero

  Index size() const { return shifts.size(); }
  // From a value per original target in each row to a value per column.
  Matrix from_targets(const ArrayView& per_target) const;
  Problems subset(std::span<const Index> columns) const;
};

struct Solution {
  Solution(Index n_features, Index n_columns);

  // Takes over `part` as these columns.
  void put(const Solution& part, std::span<const Index> columns);

  bool any_rank_deficient() const { return std::ranges::count(is_rank_deficient, true) > 0; }

  Matrix coef;
  Vector intercept;
  std::vector<bool> is_rank_deficient;
  unsigned methods = 0;
  Indices n_samples;          // the usable rows of each target, or one count for all
  std::optional<Index> rank;  // where one factor served every column and had to find it
};

// Throws BadInput if the fit has overflowed.
Solution require_finite(Solution solution);

// Where a group of targets stands among the columns of a path.
Indices path_columns(const Indices& targets, Index n_scales, Index n_targets);

}  // namespace ridgekit

// The restricted likelihood of the covariance between groups, with the noise profiled out.
#pragma once

#include "batch/pool_rows.hpp"

namespace ridgekit {

// That covariance in units of the noise, as axes' diag(scales)^2 axes. The scales fall, and may
// reach zero.
struct Spread {
  // The one whose root is axes' times this matrix.
  Spread moved_to(const Matrix& root) const;

  Matrix axes;  // orthonormal rows
  Vector scales;
};

// The matrices of a strip of groups. With Z a group's varying columns along the spread's axes, and
// V the covariance of its rows:
class GroupTerms {
 public:
  GroupTerms(const PooledRows& rows, const Spread& spread);

  // Sets `whitened` and returns the sum of ln |V|.
  double whiten(const Strips& head);
  // Then sets `precision` and `scores`, whose columns are multiplied by an upper triangular matrix.
  void find_scores(const Matrix& by);
  // Then for each row a of `loadings`, the variance of a times the group's effects at a known mean.
  // The effects are in units of the scales.
  Strips effect_variances(const Matrix& loadings) const;

  Strips whitened;   // rows whose products are what this group adds to [X, y]' V^-1 [X, y]
  Strips precision;  // Z' V^-1 Z, in full
  Strips scores;     // Z' V^-1 [X, y]

 private:
  const Spread& spread_;
  const Index q_, width_;
  Strips varying_, work_, triangle_;  // Z's own rows, scratch, and the root of V
};

struct PoolPoint {
  // Of twice the log likelihood, up to a constant. It is minus infinity where it cannot be found.
  PoolPoint(const PooledRows& rows, Spread at, Index n_free);

  void differentiate(const PooledRows& rows, Index n_free);

  Spread spread;
  double value = -kInfinity;
  Matrix triangle, inverse;  // of [X, y]' V^-1 [X, y]
  // Along the axes, the gradient in the covariance is their difference.
  Matrix observed, expected;
  // In the lower triangle of a change to diag(scales), row by row.
  Vector gradient;
  Matrix hessian;
};

// How many threads should share the strips.
Index threads_for_strips(const PooledRows& rows);

}  // namespace ridgekit

// The root of a singular or nearly singular matrix, with its null space intact.
#pragma once

#include "runtime/matrix.hpp"

namespace ridgekit {

// Rows C, as many as the rank, with C'C = A for a full symmetric A. It is pivoted Cholesky in
// double-double arithmetic, so each entry of C is right to its own rounding and C annuls what A
// annuls. In float64, C would miss that by the condition of A's other directions.
//
// It pivots on the largest remaining diagonal entry over its squared scale, stops when that is at
// most `tolerance`, and never picks a row of scale zero.
// A band, if one is given, is eliminated in order, but for a few columns. That costs O(p^2).
struct ExactRoot {
  ExactRoot(ConstMatrixRef a, const Vector& scales, double tolerance, Index bandwidth = 0);

  Indices dependent;  // the columns that were not pivots
  Matrix rows;
  double remainder = 0;  // the largest diagonal entry that is left, in size, over its squared scale
};

}  // namespace ridgekit

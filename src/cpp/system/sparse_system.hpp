// What the iterations share: the design as products, and how accurate an answer must be.
#pragma once

#include "linalg/semidefinite.hpp"
#include "model/problems.hpp"
#include "summary/sparse_summary.hpp"
#include "summary/summary.hpp"

namespace ridgekit {

// B = sqrt(M) (X - mean) for a sparse X, with a diagonal prior. Matrices are blocks as in
// linalg/blocks.hpp.
class SparseSystem {
 public:
  // Both must outlive this. Throws NoData if no row has a weight.
  SparseSystem(const DataRows& rows, const Semidefinite& prior, bool fit_intercept);

  // out = B w, and out = B' r, which overwrites r.
  void times(const Matrix& w, Matrix& out) const;
  void transposed_times(Matrix& r, Matrix& out) const;

  // The diagonal of B diag(factors) B'.
  Vector row_squares(const Vector& factors) const;
  // 1 for each feature on which neither the data nor this shift has a hold, by the rank rule.
  Vector lost_features(double shift) const;
  // Whether the prior alone gives the design full rank, at this shift.
  bool has_firm_prior(double shift) const;
  // How many more features this shift leaves unpenalised than the rows could determine.
  Index surplus_features(double shift) const;
  double threshold() const;
  double promised_error() const;
  // Rounding errors that grow less than this stay far below the promise, with no refinement.
  double harmless_growth() const { return 1e13 * promised_error(); }

  const SparseSummary sparse;
  const Semidefinite& prior;
  // Has the means and the columns' squares, but no products.
  const Summary summary;
  Vector roots, precisions;
  Vector squares, raw_squares;  // of B's columns, and of X's about zero
  Matrix targets;               // sqrt(M) (Y - mean)
};

// Some columns, as blocks. Only PenalisedIteration takes several shifts, and with a prior mean none
// does.
struct SparseProblem {
  SparseProblem(const SparseSystem& system, Problems problems);

  // The promised bound on the error of these coefficients, each times its entry in `norms`.
  Vector promise(const Matrix& coef) const;
  // The error to aim at before they are known, given the root of the least objective. It is below
  // the promise where the targets are mostly explained, so that it stays far below their noise too.
  Vector aim(const Vector& root_objectives) const;

  const SparseSystem& system;
  const Problems problems;
  const double shift;
  Matrix start;   // the prior mean
  Matrix misfit;  // the targets less what it predicts
  Vector target_norms;
  Vector norms;  // of the columns, with the prior's rows if it has a mean
};

// The promise is relative to the targets, and allows zeros where the prior dominates. So each
// iteration also lowers its residual by this much.
inline constexpr double kLeastReduction = 1e-6;

// The coefficients of an iteration, as a block.
struct Iterate {
  Matrix coef;
  bool meets_promise = false;  // to be within the promise
  bool is_rank_deficient = false;
  unsigned methods = kConjugateGradient;
};

// The median of the positive entries.
double typical_of(const Vector& values);

// Whether one column's squares times its variance would drown the others in the dual.
bool has_drowning_column(const Vector& spreads);

inline Vector inverse_roots(const Vector& values) {
  return (values.array() > 0).select(values.cwiseSqrt().cwiseInverse(), 0);
}

}  // namespace ridgekit

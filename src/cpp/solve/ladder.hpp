// The accuracy ladder: which factorisation of A + shift * Penalty may be trusted.
#pragma once

#include "gram/design.hpp"
#include "linalg/column_basis.hpp"
#include "solve/columns.hpp"
#include "solve/penalty.hpp"

namespace ridgekit {

// The columns of each distinct shift, by rising shift.
std::vector<Indices> group_by_shift(const Vector& shifts);

// The largest condition that still proves full rank on the scale of the uncentred columns.
double rank_limit(const Moments& moments, const Penalty& penalty, double shift);

// Overwrites each column b with (A + its shift * Penalty)^-1 b.
using ApplyInverse = FunctionRef<void(MatrixRef)>;

struct GramFactor {
  Method method;
  double condition;
  ApplyInverse apply_inverse;
};

// Factorises the Gram matrix for the columns whose condition is within `limit` and whose full rank
// is beyond doubt, and calls use(factor, columns) for each factor. Returns the other columns,
// grouped by shift.
std::vector<Indices> for_each_gram_factor(const Moments& moments, const Penalty& penalty,
                                          const Vector& shifts, double limit,
                                          FunctionRef<void(const GramFactor&, const Indices&)> use);

// The Cholesky factor for one shift, if it passes the same checks.
struct CholeskyFactor {
  Matrix r;
  double condition;
};
std::optional<CholeskyFactor> checked_cholesky(const Moments& moments, const Penalty& penalty,
                                               double shift, double limit);

// The QR factor of the design with the prior's rows appended.
struct QrFactor {
  // `right_sides` are the columns that go with the design's triangle; those of the prior's rows
  // come from its mean, which is zero if empty.
  QrFactor(Design& design, const Penalty& penalty, double shift, ConstMatrixRef right_sides,
           const Matrix& prior_mean = {});

  auto triangle() const { return system.leftCols(system.rows()); }
  auto right_sides() const { return system.rightCols(system.cols() - system.rows()); }
  // With unit columns. Infinity if singular.
  double condition() const;

  Matrix system;
  Vector raw_norms;  // of the columns before centring, the prior's rows included
};

// The independent columns of a QR factor, or nothing if all are.
std::unique_ptr<ColumnBasis> basis_if_deficient(const QrFactor& factor, const Moments& moments);

// Decides when iterative refinement has done what it can.
class Convergence {
 public:
  // `contraction` is the expected factor by which a step shrinks the error.
  Convergence(double contraction, double tolerance)
      : contraction_(contraction), tolerance_(tolerance) {}

  bool diverges(double step) const { return !(step < previous_); }
  // Takes the relative size of the step just made.
  bool is_done_after(double step);

 private:
  double contraction_, tolerance_, previous_ = kInfinity;
};

}  // namespace ridgekit

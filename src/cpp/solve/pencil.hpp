// Many shifts of one matrix, for the price of one tridiagonal form.
#pragma once

#include "gram/moments.hpp"
#include "linalg/tridiagonal.hpp"
#include "solve/penalty.hpp"

namespace ridgekit {

// A + shift * Penalty = F' (a I + b T) F, with a and b depending on the shift. A positive diagonal
// penalty is its own F'F. Any other takes F from the Cholesky factor at one anchoring shift.
class Pencil {
 public:
  // Empty if an anchor is needed and its condition exceeds `limit`.
  static std::optional<Pencil> reduce(const Moments& moments, const Penalty& penalty, double anchor,
                                      double limit);

  // Moves the groups of columns whose condition is within `limit`, and whose full rank is beyond
  // doubt, into `columns` in rising order. Returns their worst condition.
  double take_served(const Moments& moments, const Penalty& penalty, const Vector& shifts,
                     double limit, std::vector<Indices>& groups, Indices& columns) const;

  // Overwrites column c with the solution for shifts[c].
  void solve(const Vector& shifts, MatrixRef columns) const;

  // F A F' = diag(data) and F Penalty F' = diag(prior).
  struct Spectrum {
    Matrix root;
    Vector data, prior;
    double log_determinant;  // of (F'F)^-1
  };
  Spectrum spectrum() const;

 private:
  explicit Pencil(Matrix reduced) : form_(std::move(reduced)) {}

  // The factor by which solve() may amplify rounding. Unlike Cholesky's, it sees column scales.
  double condition(double shift) const;

  Tridiagonal form_;
  Vector inverse_scales_;  // of a diagonal F
  double scale_ = 1;       // the unit of shifts: A's largest scaled diagonal entry, or the anchor
  Matrix anchor_factor_;
  double anchor_condition_ = 1;
};

}  // namespace ridgekit

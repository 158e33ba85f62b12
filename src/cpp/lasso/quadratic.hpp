// The smooth part of the lasso's objective, as coordinate descent sees it.
#pragma once

#include "linalg/row_operations.hpp"
#include "model/penalty.hpp"
#include "summary/data_rows.hpp"
#include "summary/moments.hpp"

namespace ridgekit {

// d'Q d - 2 c'd + constant, for the deviation d from the prior mean. Minus half its gradient
// is c - Q d.
class Quadratic {
 public:
  virtual ~Quadratic() = default;

  // Goes to d, and returns all of c - Q d there, free of the drift of earlier moves.
  virtual Vector restart(const Vector& d) = 0;
  // Follows a restart. Until the next, moves are of places in `working`. Returns the multiply-adds
  // of a sweep.
  virtual double focus(const Indices& working) = 0;
  virtual double minus_gradient(Index place) const = 0;
  virtual void move(Index place, double step) = 0;
  // The upper part of Q at these coordinates, from column `first` on, and what that costs.
  virtual Matrix block(const Indices& chosen, Index first) = 0;
  virtual double block_cost(const Indices& chosen) const = 0;
  // Whether a sweep costs as much as the entries of its block.
  virtual bool is_dense() const { return true; }
  // The norm of the residuals at the last restart, if they are known.
  virtual double misfit() const { return kNaN; }

  Vector diagonal;
  double constant = kNaN;  // NaN if unknown
};

// Sweeps on a block of Q, which keep the gradient there up to date.
struct BlockSweeps {
  void move(Index place, double step) {
    add_scaled(-step, &block(place, 0), minus_gradient.size(), minus_gradient.data());
  }
  static double cost(double size) { return 2 * size * size; }

  Matrix block;
  Vector minus_gradient;
};

// The entries of a square matrix at these rows and columns, from column `first` on.
Matrix take_block(const Matrix& square, const Indices& chosen, Index first);
// The multiply-adds that take as long as that does for each entry.
inline constexpr double kTakingCost = 8;

// Q = A (Kronecker) G + shift * penalty, for `gram` = A in full and `noise` = G. All must outlive
// it.
std::unique_ptr<Quadratic> quadratic_on_gram(const Matrix& gram, const Matrix& noise,
                                             const Penalty* penalty, double shift,
                                             Vector minus_gradient, double constant);

// Q = X'MX about the mean, which is never formed: moves update the residuals.
class ResidualQuadratic : public Quadratic {
 public:
  // Takes one of the targets, less what `prior_mean` predicts.
  virtual void set_target(Index t, const Vector& prior_mean) = 0;
  // Of all the rows, without products.
  virtual Moments moments() const = 0;
};

// `rows` must outlive it. Null if no row has a weight.
std::unique_ptr<ResidualQuadratic> quadratic_on_dense(const DataRows& rows, bool centre);
std::unique_ptr<ResidualQuadratic> quadratic_on_sparse(const DataRows& rows, bool centre);
inline std::unique_ptr<ResidualQuadratic> quadratic_on_residuals(const DataRows& rows,
                                                                 bool centre) {
  return (rows.data().x.is_sparse() ? quadratic_on_sparse : quadratic_on_dense)(rows, centre);
}

}  // namespace ridgekit

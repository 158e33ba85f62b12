// The smooth part of the lasso's objective, as coordinate descent sees it.
#pragma once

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
  // Until the next restart, coordinates are places in `working`. Returns the multiply-adds of a
  // sweep.
  virtual double focus(const Indices& working) = 0;
  virtual double minus_gradient(Index place) const = 0;
  virtual void move(Index place, double step) = 0;
  // The upper part of Q at these places, and what that costs.
  virtual Matrix block(const Indices& places) const = 0;
  virtual double block_cost(Index n_places) const = 0;
  // The norm of the residuals, if they are kept.
  virtual double misfit() const { return kNaN; }

  Vector diagonal;
  double constant = kNaN;  // NaN if unknown
};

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

}  // namespace ridgekit

// A point of the lasso, and what rounding allows to be shown about it. descent.cpp moves it.
#pragma once

#include "lasso/face_cholesky.hpp"
#include "lasso/terms.hpp"

namespace ridgekit {

// An error within the direct solvers' bound is accepted whatever the tolerance, provided that it
// leaves each coefficient seven digits.
constexpr double kDirectError = 1e-10, kMostRelativeError = 1e-7;

// What sets the rounding of a quadratic's gradient.
struct Magnitudes {
  double target_norm;
  double cancellation;  // the most by which centring has shrunk a column's squares
  Index n_samples;
  // Bounds the norm of the inverse Hessian of every face, with unit columns.
  double inverse_norm = kInfinity;
};

// What one fit leaves for the next on the same quadratic.
struct Trail {
  struct Step {
    double strength;  // the sum of l1
    Vector minus_gradient;
  };

  FaceCholesky factor;
  Vector ridge;              // on the factor's diagonal
  Vector at_zero;            // minus the gradient there
  Vector latest, at_latest;  // the last point of all, and minus the gradient there
  std::vector<Step> steps;   // the last two, as long as they converged
};

class Candidate {
 public:
  // All but `coef` must outlive this.
  Candidate(Quadratic& quadratic, const Vector& ridge, const Kinks& kinks,
            const Magnitudes& magnitudes, const Stopping& stopping, Trail& trail,
            const Vector& coef);

  Vector coef() const { return kinks_.mean + d_; }

 protected:
  enum class Verdict {
    shown,       // d is now the minimiser, within the tolerance
    moved,       // d is now the minimiser on the face, and the other slopes must be taken again
    inaccurate,  // rounding alone is beyond the tolerance
    undecided    // the face is wrong or singular, or another coefficient is about to enter
  };

  bool is_free(Index j) const { return d_[j] != 0 && d_[j] > lower_[j]; }
  Indices free_coefficients() const;

  // The steepest slope downhill along a coordinate, for a unit column. Negative if both ways rise.
  double downhill(Index j, double minus_gradient) const {
    const double half = half_l1_[j], up = minus_gradient - (d_[j] >= 0 ? half : -half),
                 down = -minus_gradient - (d_[j] <= 0 ? half : -half);
    return (d_[j] > lower_[j] ? std::max(up, down) : up) * units_[j];
  }
  Vector all_downhill(const Vector& minus_gradient) const;

  // Slopes below this are rounding.
  double slope_floor() const;
  // NaN if unknown.
  double residual_norm(const Vector& minus_gradient) const;
  // With no penalty and more free coefficients than rows, every exact fit is a minimiser.
  bool interpolates(Index n_free) const;
  // `resting` has the downhill slopes outside the face. It sets `gap` if the answer is shown.
  Verdict check_face(const Indices& free, const Vector& minus_gradient, const Vector& resting,
                     double& gap);
  double duality_gap(const Vector& minus_gradient) const;

  Quadratic& quadratic_;
  const Kinks& kinks_;
  const Magnitudes& magnitudes_;
  const Stopping& stopping_;
  const Vector& ridge_;
  Trail& trail_;
  FaceCholesky& factor_;
  const Vector lower_, curvature_, norms_, units_, half_l1_;
  Vector d_;  // the coefficients less their prior mean

 private:
  double fixed_size() const;

  std::optional<Indices> checked_face_;
};

}  // namespace ridgekit

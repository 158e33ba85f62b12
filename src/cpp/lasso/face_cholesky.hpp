// The Cholesky factor of the Hessian on the free coefficients, updated as they come and go.
#pragma once

#include "lasso/quadratic.hpp"

namespace ridgekit {

class FaceCholesky {
 public:
  // The share by which the diagonal is raised, at most. That is above the factor's own rounding, so
  // a gain which it shows is real, and a singular face has a factor too.
  double damping() const { return damping_; }
  // The coefficients, in the order of the factor's columns.
  const Indices& members() const { return members_; }

  // Becomes the factor of `face`, whose Hessian has the diagonal `curvature`. Until clear(), that
  // and the quadratic must stay the same. False, and empty, if rounding leaves it indefinite.
  bool become(const Indices& face, Quadratic& quadratic, const Vector& curvature);
  // The multiply-adds of that and of a few solves.
  double cost(const Indices& face, const Quadratic& quadratic) const;
  // Keeps the members at these rising positions.
  void keep(const Indices& positions);
  void clear();

  Vector solve(Vector b) const;                    // R'R x = b
  Vector times(const Vector& x) const;             // R x
  Vector transposed_times(const Vector& x) const;  // R' x
  // Of the Hessian with its columns divided by `norms`, which has an entry for every coefficient.
  double inverse_norm(const Vector& norms);

 private:
  Index size() const { return std::ssize(members_); }
  auto triangle() const { return r_.topLeftCorner(size(), size()); }
  // The positions of the members that `face` has. None, if a new factor would be cheaper.
  Indices staying(const Indices& face, Index n_coefficients) const;

  Indices members_;
  Matrix r_;  // with room to grow
  double damping_ = 0;
  std::optional<double> inverse_norm_;
};

}  // namespace ridgekit

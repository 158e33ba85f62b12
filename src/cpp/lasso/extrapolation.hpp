// Anderson extrapolation: a guess at the limit of a linearly converging sequence of points.
#pragma once

#include "runtime/matrix.hpp"

namespace ridgekit {

class Extrapolation {
 public:
  // Lengths are measured with each coordinate multiplied by its scale.
  explicit Extrapolation(Vector scales);

  // Takes the next point. Every few points it returns a guess, and starts again.
  std::optional<Vector> guess_after(const Vector& point);

 private:
  Vector scales_;
  Matrix points_;
  Index n_points_ = 0;
};

}  // namespace ridgekit

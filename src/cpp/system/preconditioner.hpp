// A change of variables w = F'u under which the sparse normal equations are well conditioned.
#pragma once

#include "factor/factor.hpp"
#include "system/sparse_system.hpp"

namespace ridgekit {

// F scales each feature, except that it makes those of one block orthonormal. The block takes what
// scaling cannot mend: dense columns, near twins, and the columns of heavy rows.
class Preconditioner {
 public:
  // Feature j is divided by the root of diagonal[j], and left out if that is zero. The block's
  // columns, which are in rising order, get the norm `gain`.
  Preconditioner(const SparseSystem& system, double shift, const Vector& diagonal, Indices block,
                 double gain = 1);

  // w = F'u, and g = F g.
  void to_features(const Matrix& u, Matrix& w) const;
  void from_features(Matrix& g) const;

  // Zero for the features that are left out.
  const Vector& scales() const { return scales_; }
  // The most that an error in u grows in w, with each coefficient times `norms`.
  double amplification(const Vector& norms) const;

  // Dependences within the block, a row each. One feature of each is left out.
  Matrix null_rows;

 private:
  void take_triangle(const Factor& factor);

  Vector scales_;
  Indices block_;
  Matrix triangle_;
};

}  // namespace ridgekit

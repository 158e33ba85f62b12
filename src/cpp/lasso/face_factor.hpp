// A QR factor that columns join and leave one at a time, as an active-set method needs.
#pragma once

#include "runtime/matrix.hpp"

namespace ridgekit {

// Keeps Q'T for a square T, with Q such that the columns of the face form a triangle R.
class FaceFactor {
 public:
  // The face starts as the leading columns of the triangle.
  FaceFactor(const Matrix& triangle, Index n_leading);

  // Its columns, in the order of R's.
  const Indices& face() const { return face_; }
  void add(Index column);
  void remove(Index column);

  // The part of a column that the face explains, as R times the coefficients that do so.
  Vector explained(Index column) const { return columns_.row(column).head(face_.size()); }
  double unexplained_norm(Index column) const;

  Vector solve(Vector b) const;             // R x = b
  Vector solve_transposed(Vector b) const;  // R' x = b
  // The product of every column with the combination x of the face, given R x.
  Vector products_with(const Vector& image) const;

 private:
  Matrix columns_;  // a row for each column of Q'T
  Indices face_;
};

}  // namespace ridgekit

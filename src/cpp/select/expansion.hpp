// The fits of a path in the bases of its factors, so that no coefficients need be formed.
#pragma once

#include "factor/factor.hpp"
#include "linalg/product.hpp"
#include "model/model.hpp"
#include "select/held_out.hpp"

namespace ridgekit {

// The shift of each rotated target at each scale of the prior.
class Grid {
 public:
  // The model must outlive this.
  Grid(const Model& model, Vector scales, Precision promised = Precision::float64);

  Index n_targets() const { return model.rotation.shifts.size(); }
  Vector scales_in(Range some) const { return scales.segment(some.first, some.count); }
  // The position of a target's shift among `shifts`.
  Index place(Index scale, Index target) const {
    return places_[scale * std::ssize(groups) + group_of_[target]];
  }
  // Moves each shift that differs from one of the grid's only by rounding onto it.
  void snap(Vector& others) const;
  // How many scales to take at a time, for errors that stay in cache or for coefficients that stay
  // small, with this many of them for each target.
  Index scales_per_product() const;
  Index scales_per_path(Index n_features) const;
  // From values of the rotated targets to those of the targets.
  void rotate_back(Matrix& values) const;

  const Model& model;
  const Vector scales;
  const Precision precision;          // that of X, which sets the promise
  const std::vector<Indices> groups;  // of targets that share their shifts
  Vector shifts;                      // distinct and rising

 private:
  Indices group_of_, places_;
};

// With an inverse F' diag(v) F and a right side B, the fit of rows R is (R F') diag(v) (F B).
class Expansion {
 public:
  // R F' for each inverse.
  using Along = std::vector<Matrix>;

  // The inverses have columns among the grid's shifts, and `right` a column for each rotated
  // target. Without one, only the functions of X may be used. The grid must outlive this.
  Expansion(const Grid& grid, std::vector<Inverse> inverses, const Matrix& right);
  // From F B for each inverse.
  static Expansion of_seen(const Grid& grid, std::vector<Inverse> inverses,
                           std::vector<Matrix> seen);

  bool serves(Index scale) const;
  Along along(const ArrayView& rows) const;
  // r' inverse r, for each row and each shift.
  Matrix forms(const Along& along) const;
  // The upper part of R inverse R' at one shift.
  Matrix products(const Along& along, Index place) const;
  // Adds `sign` times the fit to `out`.
  void add_fit(double sign, const Along& along, Range scales, MatrixRef out) const;
  // The fit of the rows of the identity.
  Matrix solutions(Range scales) const;
  // R F' diag(v) and F B at one shift, whose product is the fit.
  Matrix shrunk(const Along& along, Index place) const;
  const Matrix& seen(Index place) const { return seen_[inverse_at(place)]; }
  Index inverse_at(Index place) const { return served_[place].inverse; }
  // With a row for each of these shifts, which one inverse serves.
  Matrix variances(const Indices& places) const;

  // Whether fitted values keep the promised digits of the residuals unrefined, given the squares of
  // the columns of X and of the rotated targets.
  bool needs_no_refinement(const Vector& feature_squares, const Vector& target_squares) const;

  const Grid& grid;
  std::vector<Inverse> inverses;

 private:
  struct Served {
    Index inverse = -1, column = 0;
  };
  void add_fit_by(size_t inverse, double sign, const ArrayView& along, Range scales,
                  MatrixRef out) const;

  std::vector<Served> served_;  // for each shift
  std::vector<Matrix> seen_;
};

}  // namespace ridgekit

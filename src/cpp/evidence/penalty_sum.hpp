// The prior precision as a sum of penalties, each with its own alpha.
#pragma once

#include "linalg/semidefinite.hpp"

namespace ridgekit {

inline Indices take(const Indices& from, const Indices& picks) {
  Indices taken(picks.size());
  std::ranges::transform(picks, taken.begin(), [&](Index i) { return from[i]; });
  return taken;
}

struct PenaltyTerm {
  Indices columns;
  Semidefinite matrix;  // on those columns
};

// It works in coordinates with an explicit null space, in which every penalty is diagonal unless a
// full one overlaps another. An alpha can then grow without bound and spoil no factorisation. The
// coordinates of a full penalty take the places of its columns, and other columns stay as they are.
class PenaltySum {
 public:
  PenaltySum(const std::vector<PenaltyTerm>& terms, Index n_features);

  Index size() const { return weights.rows(); }
  Index n_features() const { return weights.cols(); }
  bool is_diagonal() const { return blocks_.empty(); }
  // Whether a feature is its own coordinate.
  bool keeps(Index feature) const { return !is_mixed_[feature]; }
  // The others, rising, and for each of their coordinates a row of their coefficients.
  Indices mixed_features() const;
  Matrix mixed_basis() const;

  // From products with the features to products with the coordinates, in each row. Feature j is at
  // column places[j], which only those that are not kept need.
  void to_coordinates(MatrixRef rows, const Indices& places) const;
  // The transposed map: from coefficients of the coordinates to those of the features.
  void to_features(MatrixRef rows) const;
  // The same as to_coordinates() for the squared sizes of the columns' rounding.
  void to_coordinate_squares(MatrixRef squares, const Indices& places) const;

  // The sum, with its exact null space.
  Semidefinite at(const Vector& alphas) const;
  // The tangled rows, each times the root of its alpha.
  Matrix tangled_root_at(const Vector& alphas) const;

  Matrix weights;  // for each penalty, its diagonal outside the tangled coordinates
  // Where a full penalty overlaps another: the penalties' roots, and the owner of each row. Those
  // of one owner are orthogonal.
  Indices tangled, owners;
  Matrix tangled_root;
  Indices unpenalised;
  // ln |N'N| for their basis N, since the flat prior has density 1 in an orthonormal one.
  double log_volume = 0;
  double log_basis = 0;  // ln |B'B| for the basis of all the coordinates

 private:
  // The columns that full penalties link.
  struct Block {
    Indices columns;
    Matrix basis;  // a row of coefficients for each coordinate, the penalised ones first
    Matrix dual;   // for each penalised coordinate, the row that finds it from the coefficients
  };

  void add_block(const std::vector<PenaltyTerm>& terms, Indices columns);

  std::vector<Block> blocks_;
  std::vector<bool> is_mixed_;
  bool is_rounded_ = false;
};

}  // namespace ridgekit

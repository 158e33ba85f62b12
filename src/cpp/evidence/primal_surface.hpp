// The evidence for several penalties, from a matrix with a side for the features.
#pragma once

#include "evidence/projected.hpp"
#include "evidence/surface.hpp"

namespace ridgekit {

// Columns of which no row has two, and which the matrix leaves out. One penalty covers them at
// most.
struct EliminatedLevels {
  Vector squares, weights;  // the weight of an unpenalised one is zero
  Index owner;
  // B' diag(factors) B, for their products B with the matrix's columns.
  std::function<Matrix(const Vector& factors)> coupled;
};

// The columns are coordinates of the penalties, and then the targets less what the prior mean
// predicts.
struct PrimalData {
  static PrimalData of(const Moments& moments, const PenaltySum& penalties,
                       const Matrix& prior_mean, TargetRange targets);
  // Throws BadInput if the targets are dependent.
  static PrimalData of(const Projected& projected, TargetRange targets);

  Matrix matrix;  // their Gram matrix, or its triangular root
  bool is_root;
  Vector sizes;    // the squares of each column, as its rounding goes
  Matrix weights;  // of each penalty on each coordinate
  Indices tangled;
  Index n_free;
  double log_offset;  // what the matrix lacks of Point::log_shrinkage
  std::optional<EliminatedLevels> levels{};
  Vector whole_squares{};  // beside a root, as Projected::squares
};

// From a symmetric matrix of the features' products to the coordinates', with `places` as in
// PenaltySum::to_coordinates().
void transform_products(const PenaltySum& penalties, const Indices& places, Matrix& products);

class PrimalSurface final : public Surface {
 public:
  // `penalties` must outlive this.
  PrimalSurface(PrimalData data, const PenaltySum& penalties);

  Point at(const Vector& log_alphas, Derivatives derivatives) const override;

 private:
  // The penalties at some alphas.
  struct Prior {
    Vector alphas, diagonal;
    Matrix tangled_root, tangled_triangle;
    Vector of_levels;
  };
  struct DiagonalRow {
    Index coordinate, owner;
  };

  void find_range();
  // Of the matrix with the prior added, or null. Only a point with derivatives can be the peak.
  std::shared_ptr<const Factor> factorise(const Prior& prior, Derivatives derivatives) const;
  Matrix whitened_roots(const Prior& prior, const Matrix& inverse_root) const;
  void differentiate(const Prior& prior, const Matrix& whitened, Point& point) const;
  void differentiate_levels(const Prior& prior, const Matrix& inverse_root, const Matrix& whitened,
                            Point& point) const;

  const PrimalData data_;
  const PenaltySum& penalties_;
  const Index q_, k_;
  // The rows of the penalties' roots: the diagonal ones by rising coordinate, then the tangled.
  std::vector<DiagonalRow> diagonal_rows_;
  Indices owners_;
};

}  // namespace ridgekit

// The careful form of a search's data: rows with the products of the penalised coordinates and the
// targets, from which the unpenalised coordinates have been projected out.
#pragma once

#include "evidence/peak.hpp"
#include "evidence/penalty_sum.hpp"
#include "summary/summary.hpp"

namespace ridgekit {

// The targets' own block of a Gram matrix, from moments that may have only its diagonal.
Matrix target_products(const Moments& moments, TargetRange targets);

struct Projected {
  // From the summary's QR factor or its few rows. The targets lose what `prior_mean` predicts.
  static Projected of(Summary& summary, const PenaltySum& penalties, const Matrix& prior_mean);

  Index n_coordinates() const { return weights.cols(); }
  // The triangular root of what `rows` leave out of these targets' products.
  Matrix unexplained_of(TargetRange targets) const;

  Matrix rows;         // of the coordinates, then of the targets
  Matrix unexplained;  // a triangle, or one row with each target's norm
  Matrix weights;      // of each penalty on each coordinate
  Indices tangled;     // the places of those coordinates
  Index n_free;
  double log_unpenalised;  // as in SpectralTargets
  Vector raw_norms;        // of the targets
  double threshold;
  Vector squares;  // of each coordinate before the projection
};

}  // namespace ridgekit

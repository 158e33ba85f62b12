// The model arguments, checked and reduced once.
#pragma once

#include "linalg/semidefinite.hpp"

namespace ridgekit {

// Views of the caller's arrays. An empty one takes its default, and one row stands for a diagonal.
struct ModelArguments {
  ArrayView alpha;  // 1 x 1 or 1 x k
  ArrayView noise{}, prior_mean{}, prior_precision{}, prior_target_precision{};
  bool noise_is_covariance = false;
  bool fit_intercept = false;
};

// A basis V of target space with V'GV = I and V'HV = diag(shifts). Rotated target j is then an
// ordinary ridge problem with the matrix A + shifts[j] * prior_precision.
struct Rotation {
  Matrix into;  // G V: rotated = Y * into. Empty where the targets need no rotation.
  Matrix back;  // V': W = U * back
  Vector shifts;
};

struct Model {
  // Throws BadInput naming the argument at fault.
  Model(const ModelArguments& arguments, Index n_features, Index n_targets);

  // For some of the targets, in rising order: their own block of H, and their marginal noise.
  Model pick(const Indices& targets) const;

  // Whether a shared noise was given, which is then absolute.
  bool has_noise() const { return !noise.is_identity(); }
  bool has_separate_targets() const { return noise.is_diagonal() && target_prior.is_diagonal(); }
  bool has_proper_prior() const {
    return feature_prior.rank() == feature_prior.size() && rotation.shifts.minCoeff() > 0;
  }
  // The inverse of G, and its diagonal.
  Matrix noise_covariance() const;
  Vector noise_variances() const;
  // The diagonal of D' Lambda D H, whose sum is the prior's term of the objective.
  Vector prior_terms(ConstMatrixRef coef) const;

  Semidefinite noise;          // G, or its inverse
  Semidefinite feature_prior;  // Lambda
  Semidefinite target_prior;   // H, scaled by alpha
  Matrix prior_mean;           // empty for zero
  bool noise_is_covariance, fit_intercept;
  Rotation rotation;

 private:
  void find_rotation();
};

// A checked row of alphas.
Vector read_alphas(const ArrayView& alphas, const char* name);

// F with F'F = G, and its inverse.
struct NoiseRoot {
  NoiseRoot(const Semidefinite& noise, bool is_covariance);
  Matrix root, inverse;
};

// The rotation for any G and H. The null space of H gets shifts of exactly zero.
Rotation diagonalise(const NoiseRoot& noise, const Semidefinite& target_prior);

}  // namespace ridgekit

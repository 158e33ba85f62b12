// The posterior covariance of W and b as factors, never as the pk x pk matrix.
#pragma once

#include "runtime/array_view.hpp"

namespace ridgekit {

// For each of its columns c, the function x -> x w + b varies as the sum over rows i of
// sqrt(variances(i, c)) * root.row(i) . [x - origin, 1] times a standard normal. Along the rows of
// `null`, it is undetermined.
struct CovariancePart {
  Indices columns;
  Vector origin;
  Matrix root, variances, null;
};

// In a wide problem, the directions that no row spans keep the prior's variance.
struct UnseenDirections {
  Vector origin, scales;
  Matrix basis;      // orthonormal rows, of what is seen of (x - origin) * scales
  Vector variances;  // for each column; infinite without a prior

  // The part of each scaled row outside the basis.
  void project(MatrixRef rows) const;
};

struct Covariance {
  // Standard errors. They are infinite where the data and the prior determine nothing.
  Matrix of_coef() const;
  Matrix of_predictions(const ArrayView& x) const;
  Vector of_intercept() const { return of_predictions(Vector(Vector::Zero(n_features))); }

  // Those of the targets, from variances of the columns for unit noise.
  Matrix deviations(Matrix variances) const;
  bool is_proper() const;

  // These two throw BadInput if a variance is infinite.
  // Of W flattened by rows.
  Matrix dense() const;
  // Deviations of W, flattened, from a row of n_normals() standard normal values for each.
  Matrix draw(ConstMatrixRef normals) const;
  Index n_normals() const;

  Index n_features;
  std::vector<CovariancePart> parts;
  std::optional<UnseenDirections> unseen{};
  // From columns to targets: times `mixing` if there is one, and otherwise times `scales`, which
  // are
  // the noise's standard deviations.
  Vector scales{};
  Matrix mixing{};
  // Columns are independent, except in a coupled model, whose parts share their normal values.
  bool is_coupled = false;

 private:
  void require_proper() const;
};

}  // namespace ridgekit

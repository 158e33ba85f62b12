// The posterior covariance of W and b as factors, never as the pk x pk matrix.
#pragma once

#include "inference/dual_covariance.hpp"
#include "inference/dual_sandwich.hpp"

namespace ridgekit {

// For each of its columns c, the function x -> x w + b varies as the sum over rows i of
// sqrt(variances(i, c)) * root.row(i) . [x - origin, 1] times a standard normal. Along the rows of
// `null`, it is undetermined.
struct CovariancePart {
  Indices columns;
  Vector origin;
  Matrix root, variances, null;
  // Only for correlated columns that differ in their shifts: the slopes' rows of `root` times the
  // transposed roots of A and of Lambda, whose normal values the columns share.
  Matrix of_data{}, of_prior{};
  // With this, the members above know only its free features, and it adds the others' share.
  std::optional<DualCovariance> dual{};
  // From an eliminated block: each coefficient also varies on its own with this variance, which may
  // be infinite, and x takes that about origin + offset.
  Vector diagonal{}, offset{};
  // Empty, or what was taken out of X before the fit. All of the above take x less this.
  Vector removed{};

  // [x - origin, 1] root', for each row x.
  Matrix along_root(const Matrix& x) const;
  // The same with a dual, for rows that have all the features.
  Matrix along_free(const ArrayView& x) const;
  // Takes the intercept out of each null row that has it only by the rounding of the features'
  // means. `terms` holds, for the first rows, the size of the sum that gave the intercept.
  void clear_rounded_intercepts(const Vector& terms);
};

// In a wide problem without a dual covariance, the directions that no row spans keep the prior's
// variance.
struct UnseenDirections {
  Vector origin, scales;
  Matrix basis;  // orthonormal rows, of what is seen of (x - origin) * scales
  // For each column. Without a prior it is infinite, or zero if the column's null rows say so.
  Vector variances;

  // The part of each scaled row outside the basis.
  void project(MatrixRef rows) const;
};

// One of the two is empty.
struct RobustCovariance {
  bool subtracts() const {
    return of_duals.empty() ? sandwiches[0].subtracts : of_duals[0].subtracts();
  }

  std::vector<Sandwich> sandwiches;    // for each column
  std::vector<DualSandwich> of_duals;  // for each part
};

struct Covariance {
  // Standard errors. They are infinite where the data and the prior determine nothing.
  Matrix of_coef() const { return deviations(variances_of_coef()); }
  Matrix of_predictions(const ArrayView& x) const;
  Vector of_intercept() const { return of_predictions(Vector(Vector::Zero(n_features))); }

  // Of each column's coefficients and predictions, for unit noise.
  Matrix variances_of_coef() const;
  Matrix variances_at(const ArrayView& x) const;
  // Those of the targets, from variances of the columns for unit noise.
  Matrix deviations(Matrix variances) const;
  bool is_proper() const;
  // Whether it refers to X. Standard errors then cost as much as the fit did.
  bool is_dual() const { return parts[0].dual.has_value(); }

  // These two throw BadInput if a variance is infinite, or if the noise between targets is unknown.
  // With the intercept, W has it as a last row.
  // Of W flattened by rows.
  Matrix dense(bool with_intercept) const;
  // Deviations of W, flattened, from a row of n_normals() standard normal values for each.
  Matrix draw(ConstMatrixRef normals, bool with_intercept) const;
  Index n_normals() const;

  // From then on, the parts serve only to say what is undetermined, and for their duals.
  void make_robust(RobustCovariance sandwiches);

  // How the columns vary together.
  enum class Link {
    independent,
    shared_normals,   // in a coupled model
    estimated_noise,  // through `noise_covariance`
    unknown,
  };

  Index n_features;
  std::vector<CovariancePart> parts;
  std::optional<UnseenDirections> unseen{};
  // From columns to targets: times `mixing` if there is one, and otherwise times `scales`, which
  // are the noise's standard deviations.
  Vector scales{};
  Matrix mixing{};
  Link link = Link::independent;
  Matrix noise_covariance{};
  Vector shifts{};  // of the columns, where their parts have `of_data`
  // Where targets without data were left out: the place of each of the others among `n_targets`.
  Indices places{};
  Index n_targets = 0;
  std::optional<RobustCovariance> robust{};
  // Whatever the duals' X lies in, where that is not the caller's array.
  std::vector<std::shared_ptr<const void>> owners{};

 private:
  Matrix classical_of_coef() const;
  Matrix classical_at(const ArrayView& x) const;
  // The robust covariance of a single target.
  Sandwich whole_sandwich() const;
  void require_joint() const;
  Index n_normals(const CovariancePart& part) const;
  // A row of coefficients of column c of `part` for each row of normal values, at unit noise.
  Matrix draw_column(const CovariancePart& part, Index c, ConstMatrixRef normals,
                     bool with_intercept) const;
  Matrix draw_primal_column(const CovariancePart& part, Index c, ConstMatrixRef normals,
                            bool with_intercept) const;
  // The same for each normal value alone.
  Matrix loadings(const CovariancePart& part, Index c, bool with_intercept) const;
  Matrix dense_of_independent(Index height, bool with_intercept) const;
  Matrix dense_of_linked(Index height, bool with_intercept) const;
  // From rows that repeat the targets with data, to rows with NaN for the others.
  Matrix spread(Matrix rows) const;
};

}  // namespace ridgekit

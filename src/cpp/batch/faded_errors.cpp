#include "batch/faded_errors.hpp"

#include "data/shifted_rows.hpp"
#include "factor/ladder.hpp"
#include "linalg/column_basis.hpp"
#include "linalg/product.hpp"
#include "linalg/triangular.hpp"

namespace ridgekit {
namespace {

// The sum of the decays leaves the residual degrees of freedom no more digits than this.
constexpr double kLeastDofShare = 1e-10;

struct FadedVariances {
  Matrix of_estimates;  // at unit noise; a row for each coefficient, and one for the intercept
  double residual_dof;
};

// Each row's influence is a column of R^-1 Q', from the pivoted factor of the rows and the prior's.
// With the large rows first, that keeps the digits of every row.
FadedVariances faded_variances(const Data& data, const Vector& weights, const Vector& decays,
                               const Model& model, double shift) {
  const Index n = data.n_samples(), p = data.n_features();
  const Matrix prior = shift > 0 ? Matrix(model.feature_prior.root()) : Matrix(0, p);
  Index heaviest;
  weights.maxCoeff(&heaviest);
  Vector origin = Vector::Zero(p);
  if (model.fit_intercept) origin = data.x.middle_rows(heaviest, 1).to_matrix();
  Matrix rows = Matrix::Zero(n + prior.rows(), p + 1);
  Vector shares = Vector::Ones(rows.rows());
  rows.topLeftCorner(n, p) = ShiftedRows(data.x, origin).view().to_matrix();
  rows.topRightCorner(n, 1).setConstant(model.fit_intercept);
  rows.bottomLeftCorner(prior.rows(), p) = std::sqrt(shift) * prior;
  for (Index i = 0; i < n; ++i) {
    shares[i] = weights[i] > 0 ? decays[i] : 0;
    rows.row(i) =
        weights[i] > 0 ? Vector(std::sqrt(weights[i]) * rows.row(i)) : Vector::Zero(p + 1);
  }
  Vector norms = column_sums(rows.cwiseAbs2());
  norms.head(p) += weights.sum() * origin.cwiseAbs2();
  norms = norms.cwiseSqrt();
  const Vector units = (norms.array() > 0).select(norms.cwiseInverse(), 1);
  rows *= units.asDiagonal();

  const Vector sizes = rows.rowwise().squaredNorm();
  Indices order = index_range(rows.rows());
  std::ranges::stable_sort(order, {}, [&](Index i) { return -sizes[i]; });
  const ColumnBasis columns(transpose_of(take_rows(rows, order)), norms.cwiseProduct(units),
                            rank_threshold((weights.array() > 0).count(), p));
  Matrix along = Matrix::Identity(columns.rank(), rows.rows());
  columns.rotate_rows_back(along);
  const Vector leverages = column_sums(along.cwiseAbs2());
  double dof = 0;
  for (Index i = 0; i < rows.rows(); ++i)
    if (order[i] < n) dof += shares[order[i]] * (1 - leverages[i]);

  solve_upper(columns.triangle(), along);
  Matrix influences = Matrix::Zero(p + 1, rows.rows());
  put_rows(along, columns.basis(), influences);
  influences = units.asDiagonal() * influences;
  influences.row(p) -= product(origin, influences.topRows(p));
  return {product(Matrix(influences.cwiseAbs2()), take_columns(shares, order).transpose()),
          dof > kLeastDofShare * shares.head(n).sum() ? dof : 0};
}

}  // namespace

void put_faded_errors(const Data& data, const Vector& decays, const Model& model,
                      const Outputs& outputs, Index problem) {
  const Index p = data.n_features();
  const Vector weights = DataRows(data).all_weights(), &shifts = model.rotation.shifts;
  Posterior result = posterior(data, model);
  // The classical variances say what is undetermined.
  Matrix variances(p + 1, shifts.size());
  variances << result.covariance.variances_of_coef(),
      result.covariance.variances_at(Vector(Vector::Zero(p)));
  for (const Indices& columns : group_by_shift(shifts)) {
    const FadedVariances faded = faded_variances(data, weights, decays, model, shifts[columns[0]]);
    for (const Index c : columns) {
      variances.col(c) = variances.col(c).array().isInf().select(kInfinity, faded.of_estimates);
      result.residual_dof[c] = faded.residual_dof;
    }
  }
  result.set_noise(model);
  const Matrix deviations = result.covariance.deviations(std::move(variances));
  outputs.put(problem, result, deviations.topRows(p), deviations.bottomRows(1));
}

}  // namespace ridgekit

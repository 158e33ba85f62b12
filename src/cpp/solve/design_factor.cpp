#include "solve/design_factor.hpp"

#include "gram/feature_rows.hpp"
#include "linalg/cholesky.hpp"
#include "linalg/column_basis.hpp"
#include "linalg/jacobi.hpp"
#include "runtime/errors.hpp"
#include "solve/primal.hpp"
#include "solve/solve.hpp"

namespace ridgekit {
namespace {

FactoredFit with_factor(Solution solution, Design& design) {
  const Index p = design.moments().n_features;
  const Semidefinite identity(p);
  if (auto cholesky = checked_cholesky(design.moments(), Penalty(identity), 0, kVarianceLimit)) {
    zero_below_diagonal(cholesky->r);
    return {std::move(solution), std::move(cholesky->r), p};
  }
  const QrFactor factor(design, Penalty(identity), 0, Matrix(p, 0));
  const auto basis = basis_if_deficient(factor, design.moments());
  return {std::move(solution), factor.triangle(), basis ? basis->rank() : p};
}

}  // namespace

FactoredFit solve_with_factor(const Data& data, const Model& model) {
  const DataRows rows(data);
  if (!prefers_dual(rows, model.feature_prior)) {
    Design design(rows, model.fit_intercept);
    if (design.moments().n_samples == 0) throw NoData();
    Solution solution = solve(design, model, Vector::Ones(1));
    if (const auto rank = solution.rank)
      return {std::move(solution), design.triangle().r.leftCols(rows.n_features), *rank};
    return with_factor(std::move(solution), design);
  }
  Solution solution = solve(data, model);
  const FeatureRows features(rows, model.feature_prior, model.fit_intercept);
  if (features.n_features == 0) return {std::move(solution), Matrix(), 0};
  Design design(features, false);
  return with_factor(std::move(solution), design);
}

Vector singular_values(Matrix factor) {
  nearly_orthogonalise_rows(factor, factor.cols(), kInfinity);
  orthogonalise_rows(factor, factor.cols());
  Vector values = factor.rowwise().norm();
  std::sort(values.data(), values.data() + values.size(), std::greater());
  return values;
}

}  // namespace ridgekit

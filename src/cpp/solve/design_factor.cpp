#include "solve/design_factor.hpp"

#include "gram/feature_rows.hpp"
#include "linalg/cholesky.hpp"
#include "linalg/jacobi.hpp"
#include "solve/ladder.hpp"
#include "solve/solve.hpp"

namespace ridgekit {
namespace {

Matrix careful_root(Design& design) {
  const Index p = design.moments().n_features;
  return design.triangle().r.topLeftCorner(p, p);
}

FactoredFit with_factor(Solution solution, Design& design) {
  const Index rank = solution.rank.value_or(design.moments().n_features);
  Matrix factor = solution.rank ? careful_root(design) : root_of_gram(design);
  return {std::move(solution), std::move(factor), rank};
}

}  // namespace

Matrix root_of_gram(Design& design) {
  const Semidefinite identity(design.moments().n_features);
  auto cholesky = checked_cholesky(design.moments(), Penalty(identity), 0, kVarianceLimit);
  if (!cholesky) return careful_root(design);
  zero_below_diagonal(cholesky->r);
  return std::move(cholesky->r);
}

FactoredFit solve_with_factor(const Data& data, const Model& model) {
  const DataRows rows(data);
  if (!prefers_dual(rows, model.feature_prior)) {
    Design design = checked_design(rows, model);
    return with_factor(solve(design, model, Vector::Ones(1)), design);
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

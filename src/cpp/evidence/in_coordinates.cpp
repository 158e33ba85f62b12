#include "evidence/in_coordinates.hpp"

#include "data/sparse_matrix.hpp"
#include "linalg/column_basis.hpp"
#include "linalg/product.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

// The category must have this many levels, and twice as many as there are other columns.
constexpr Index kLeastLevelsToKeepApart = 100;

// X in the penalties' coordinates, with the `mixed` columns among the dense ones.
SparseParts turned_parts(const SparseParts& x, const PenaltySum& penalties, const Indices& mixed) {
  constexpr Index kBlockRows = 256;
  Indices columns, places(penalties.n_features());
  std::ranges::set_union(x.dense_columns, mixed, std::back_inserter(columns));
  for (Index d = 0; d < std::ssize(columns); ++d) places[columns[d]] = d;
  const Indices of_dense = take(places, x.dense_columns);
  SparseParts parts = x.scattered->with_dense_columns(std::move(columns));
  Matrix& values = parts.owned_values;
  parallel_blocks(values.rows(), kBlockRows, threads_for(values.size() * (8.0 + mixed.size())),
                  [&](Index first, Index count) {
                    auto block = values.middleRows(first, count);
                    if (!of_dense.empty())
                      put_columns(x.dense.middle_rows(first, count).to_matrix(), of_dense, block);
                    penalties.to_coordinates(block, places);
                  });
  return parts;
}

// Of many minimisers, the shortest in the coordinates is not the shortest in the features.
void take_shortest(const CovariancePart& part, Solution& solution) {
  const Index p = part.origin.size();
  const Matrix slopes = part.null.leftCols(p);
  const Matrix amounts =
      ColumnBasis(slopes, Vector::Zero(slopes.rows()), 0).least_squares(solution.coef, 0);
  const Matrix intercepts = part.null.col(p) - product(slopes, part.origin.transpose());
  add_product(-1, slopes.transpose(), amounts, solution.coef);
  add_product(-1, intercepts.transpose(), amounts, solution.intercept);
}

}  // namespace

bool pays_to_change_coordinates(const Data& data, const Model& model, const PenaltySum& penalties) {
  if (penalties.is_diagonal() || !penalties.tangled.empty() || model.prior_mean.size())
    return false;
  const Index n_levels = profile_of(data.x).disjoint.size();
  return n_levels >= std::max(kLeastLevelsToKeepApart, 2 * (data.n_features() - n_levels)) &&
         2 * std::ssize(penalties.mixed_features()) < n_levels;
}

std::optional<Posterior> posterior_in_coordinates(Data data, Model model,
                                                  const PenaltySum& penalties, const Vector& alphas,
                                                  FitInCoordinates fit) {
  const Index p = data.n_features();
  const Indices mixed = penalties.mixed_features();
  const Index m = std::ssize(mixed);
  const Matrix basis = transpose_of(penalties.mixed_basis());
  const SparseMatrix x(turned_parts(data.x.entries().parts(), penalties, mixed));
  data.x = x;
  model.feature_prior = Semidefinite(p).scaled(product(alphas, penalties.weights));
  Posterior result = fit(data, model);
  Covariance& covariance = result.covariance;
  if (covariance.parts.size() > 1 || covariance.is_dual() || covariance.unseen) return {};
  CovariancePart& part = covariance.parts[0];
  if (part.diagonal.size() && !take_columns(part.diagonal, mixed).isZero(0)) return {};

  Matrix& coef = result.solution.coef;
  put_rows(product(basis, take_rows(coef, mixed)), mixed, coef);
  for (Matrix* rows : {&part.root, &part.null})
    put_columns(product(take_columns(*rows, mixed), basis.transpose()), mixed, *rows);
  const ColumnBasis inverse(basis, Vector::Zero(m), 0);
  for (Vector* point : {&part.origin, &part.offset}) {
    if (point->size() == 0) continue;
    const Matrix in_features = inverse.least_squares(transpose_of(take_columns(*point, mixed)), 0);
    put_columns(transpose_of(in_features), mixed, *point);
  }
  if (part.null.rows() > 0) take_shortest(part, result.solution);
  return result;
}

}  // namespace ridgekit

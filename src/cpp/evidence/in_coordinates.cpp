#include "evidence/in_coordinates.hpp"

#include "data/sparse_matrix.hpp"
#include "linalg/column_basis.hpp"
#include "linalg/product.hpp"
#include "runtime/memory.hpp"

namespace ridgekit {
namespace {

// The category must have this many levels, and twice as many as there are other columns.
constexpr Index kLeastLevelsToKeepApart = 100;

// X with the columns `mixed` replaced by the rows of `dense`.
Compressed with_columns(const SparseMatrix& x, const Indices& mixed, const Matrix& dense) {
  const Compressed& runs = x.by_columns();
  Compressed built;
  auto& indices = built.owned_indices;
  auto& values = built.owned_values;
  for (Index j = 0, m = 0; j < x.cols; ++j, built.starts.push_back(std::ssize(values))) {
    if (m < dense.rows() && mixed[m] == j) {
      for (std::int32_t i = 0; i < x.rows; ++i) indices.push_back(i);
      values.insert(values.end(), &dense(m, 0), &dense(m, 0) + x.rows);
      ++m;
    } else {
      indices.insert(indices.end(), runs.indices + runs.starts[j],
                     runs.indices + runs.starts[j + 1]);
      values.insert(values.end(), runs.values + runs.starts[j], runs.values + runs.starts[j + 1]);
    }
  }
  built.own();
  return built;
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
  const Index n = data.n_samples(), p = data.n_features();
  const Indices mixed = penalties.mixed_features();
  const Index m = std::ssize(mixed);
  require_memory(4.0 * n * m, "the columns of the full penalties", "use fewer of them");
  const Matrix basis = transpose_of(penalties.mixed_basis());
  Matrix embedded = zeros(p, m);
  put_rows(basis, mixed, embedded);
  const SparseMatrix x(
      n, p, with_columns(data.x.entries(), mixed, transpose_of(product(data.x, embedded))), false);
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

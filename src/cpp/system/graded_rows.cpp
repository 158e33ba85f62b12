#include "system/graded_rows.hpp"

#include "runtime/memory.hpp"

namespace ridgekit {
namespace {

// An inverse that amplifies rounding by no more than this keeps eight digits in practice.
constexpr double kUngradedLimit = 1e9;

}  // namespace

bool are_alike(const Vector& norms, const Vector& raw_norms) {
  constexpr double kAlikeRatio = 100;
  return raw_norms.maxCoeff() <=
         kAlikeRatio * (norms.array() > 0).select(norms, kInfinity).minCoeff();
}

Matrix graded_rows(const ColumnBasis& columns) {
  Matrix rows = zeros(columns.rank(), columns.rank() + std::ssize(columns.dependent()));
  put_columns(columns.triangle(), columns.basis(), rows);
  columns.impose_dependence(rows);
  return rows;
}

void regrade(const FeatureRows& features, ReducedDual& dual, const Vector& shifts,
             std::vector<Inverse>& inverses) {
  const double worst = std::ranges::max(inverses, {}, &Inverse::amplification).amplification;
  const Index n = features.n_features, p = features.n_rows;
  if (worst <= kUngradedLimit || !fits_in_memory(5.0 * n * p)) return;
  const Vector norms = features.feature_norms().cwiseProduct(features.variances().cwiseSqrt());
  if (are_alike(norms, norms)) return;
  const ColumnBasis& columns = dual.basis_at(shifts.minCoeff()).columns;
  Matrix rows = zeros(n, p);
  rows.topRows(columns.rank()) = graded_rows(columns);
  const DataRows graded({rows.transpose(), {}});
  Summary summary(graded, false);
  const Semidefinite identity(n);
  inverses = Ladder(summary, Penalty(identity), dual.ladder().rules()).inverses(shifts);
  for (Inverse& inverse : inverses) {
    columns.rotate_rows_back(inverse.root);
    columns.rotate_rows_back(inverse.null);
    // Their products with X cancel as much as ever.
    inverse.amplification = worst;
  }
}

}  // namespace ridgekit

#include "system/coefficient_probes.hpp"

#include "linalg/probes.hpp"
#include "linalg/product.hpp"

namespace ridgekit {
namespace {

// The bound on the coefficients is the looser of the two, so it needs fewer probes.
constexpr Index kScaledProbes = 16, kFittedProbes = 24;

}  // namespace

CoefficientProbes::CoefficientProbes(const DataRows& rows, const Moments& moments)
    : matrix_(Matrix::Zero(kScaledProbes + kFittedProbes, rows.n_features)) {
  const Index p = rows.n_features;
  matrix_.topRows(kScaledProbes) =
      probes_of_diagonal(moments.centred_squares().head(p).cwiseSqrt(), kScaledProbes);
  const Vector roots = rows.all_weights().cwiseSqrt();
  auto of_fitted = matrix_.bottomRows(kFittedProbes);
  add_probes(rows.data().x, 0, of_fitted, roots.data());
  add_product(-1, probes_of(roots.transpose(), kFittedProbes), Vector(moments.mean().head(p)),
              of_fitted);
}

Matrix CoefficientProbes::of(const ArrayView& coef) const { return product(matrix_, coef); }

Indices CoefficientProbes::doubtful(const Matrix& errors, const Matrix& values) const {
  const auto lengths = [](ConstMatrixRef probes) -> Vector {
    return column_squares(probes).cwiseSqrt();
  };
  // The promise adds the length of Y to that of the coefficients, and the fitted values are
  // shorter.
  const Vector fitted = lengths(values.bottomRows(kFittedProbes)),
               scaled = lengths(values.topRows(kScaledProbes)) + fitted;
  const Vector shares = (scaled.array() > 0).select(fitted.cwiseQuotient(scaled), 1);
  return doubtful_columns(lengths(errors.bottomRows(kFittedProbes))
                              .cwiseMax<Eigen::PropagateNaN>(
                                  shares.cwiseProduct(lengths(errors.topRows(kScaledProbes)))),
                          kProbedShare * fitted);
}

}  // namespace ridgekit

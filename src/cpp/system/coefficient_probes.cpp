#include "system/coefficient_probes.hpp"

#include "linalg/probes.hpp"
#include "linalg/product.hpp"

namespace ridgekit {

CoefficientProbes::CoefficientProbes(const DataRows& rows, const Moments& moments)
    : matrix_(Matrix::Zero(kCount, rows.n_features)) {
  const Index p = rows.n_features;
  matrix_.topRows(kOfScaled) =
      probes_of_diagonal(moments.centred_squares().head(p).cwiseSqrt(), kOfScaled);
  const Vector roots = rows.all_weights().cwiseSqrt();
  auto of_fitted = matrix_.bottomRows(kOfFitted);
  add_probes(rows.data().x, 0, of_fitted, roots.data());
  add_product(-1, probes_of(roots.transpose(), kOfFitted), Vector(moments.mean().head(p)),
              of_fitted);
}

Matrix CoefficientProbes::of(const ArrayView& coef) const { return product(matrix_, coef); }

Indices CoefficientProbes::doubtful(const Matrix& errors, const Matrix& values) const {
  const auto lengths = [](ConstMatrixRef probes) -> Vector {
    return column_squares(probes).cwiseSqrt();
  };
  // The promise adds the length of Y to that of the coefficients, and the fitted values are
  // shorter.
  const Vector fitted = lengths(values.bottomRows(kOfFitted)),
               scaled = lengths(values.topRows(kOfScaled)) + fitted;
  const Vector shares = (scaled.array() > 0).select(fitted.cwiseQuotient(scaled), 1);
  return doubtful_columns(
      lengths(errors.bottomRows(kOfFitted))
          .cwiseMax<Eigen::PropagateNaN>(shares.cwiseProduct(lengths(errors.topRows(kOfScaled)))),
      kProbedShare * fitted);
}

}  // namespace ridgekit

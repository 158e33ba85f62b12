#include "system/coefficient_probes.hpp"

#include "linalg/probes.hpp"
#include "linalg/product.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {

CoefficientProbes::CoefficientProbes(const DataRows& rows, const Moments& moments)
    : of_fitted_(Matrix::Zero(count_for(std::min(rows.n_rows, rows.n_features)), rows.n_features)),
      scales_(moments.centred_squares().head(rows.n_features).cwiseSqrt()) {
  const Index p = rows.n_features;
  const Vector roots = rows.all_weights().cwiseSqrt();
  Matrix of_ones = Matrix::Zero(of_fitted_.rows(), 1);
  parallel_sum(rows.n_rows, 1, threads_for_pass(rows, 0), of_fitted_,
               [&](Index begin, Index end, MatrixRef sum) {
                 add_probes(rows.data().x.middle_rows(begin, end - begin), p + begin, sum,
                            roots.data() + begin);
               });
  add_probes(roots.transpose(), p, of_ones);
  add_product(-1, of_ones, Vector(moments.mean().head(p)), of_fitted_);
}

void CoefficientProbes::balance(const ArrayView& coef) {
  const Vector fitted = column_lengths(product(of_fitted_, coef)),
               both = fitted + column_lengths(of_scaled(coef));
  multiple_ = (fitted.array() > 0).select(fitted.cwiseQuotient(both), multiple_).mean();
}

Matrix CoefficientProbes::matrix() const {
  return of_fitted_ + probes_of_diagonal(multiple_ * scales_, of_fitted_.rows());
}

Matrix CoefficientProbes::of_scaled(const ArrayView& coef) const {
  Matrix probes = Matrix::Zero(of_fitted_.rows(), coef.cols);
  add_probes(coef, 0, probes, scales_.data());
  return probes;
}

CoefficientProbes::Probed CoefficientProbes::of(const ArrayView& coef) const {
  const Matrix fitted = product(of_fitted_, coef), scaled = of_scaled(coef);
  // The promise adds the length of Y to that of the coefficients. The fitted values are shorter.
  const Vector lengths = column_lengths(fitted);
  return {fitted + multiple_ * scaled,
          probed_share(fitted.rows()) *
              lengths.cwiseMin(multiple_ * (column_lengths(scaled) + lengths))};
}

}  // namespace ridgekit

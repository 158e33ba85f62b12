#include "kernel/centres.hpp"

#include "linalg/product.hpp"
#include "linalg/qr.hpp"
#include "linalg/triangular.hpp"
#include "posterior/posterior.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {

Matrix centres_variances(const Data& data, const Model& model, const ArrayView& cross,
                         const Vector& self_values, bool include_noise) {
  if (self_values.size()) require_proper_prior(model);
  const Posterior fitted = posterior(data, model);
  fitted.require_variances();
  Matrix result = fitted.covariance.of_predictions(cross).cwiseAbs2();
  if (include_noise) result.rowwise() += fitted.noise_variance;
  if (self_values.size() == 0) return result;
  const Matrix factor = triangle_of(model.feature_prior.root());
  for (Index first = 0; first < cross.rows; first += kNewRows) {
    check_interrupt();
    Matrix columns = transpose_of(cross.middle_rows(first, std::min(kNewRows, cross.rows - first)));
    solve_upper_transposed(factor, columns);
    const Vector left =
        (self_values.segment(first, columns.cols()) - column_sums(columns.cwiseAbs2())).cwiseMax(0);
    result.middleRows(first, left.size()) +=
        fitted.covariance
            .deviations(product(left.transpose(), Vector(model.rotation.shifts.cwiseInverse())))
            .cwiseAbs2();
  }
  return result;
}

}  // namespace ridgekit

#include "evidence/newton.hpp"

#include "linalg/product.hpp"
#include "linalg/tridiagonal.hpp"

namespace ridgekit {
namespace {

// With a unit diagonal, a smaller eigenvalue is rounding: the data cannot tell two parameters
// apart.
constexpr double kLeastCurvature = 1e-7;
// Against the greatest, a smaller diagonal entry is no scale for its row.
constexpr double kLeastDiagonal = 1e-24;

}  // namespace

NewtonStep::NewtonStep(const Vector& gradient, const Matrix& hessian) {
  const double floor = std::max(kLeastDiagonal * hessian.cwiseAbs().maxCoeff(),
                                std::sqrt(std::numeric_limits<double>::min()));
  const Vector scales = hessian.diagonal().cwiseAbs().cwiseMax(floor).cwiseSqrt().cwiseInverse();
  auto [values, vectors] =
      Tridiagonal(scales.asDiagonal() * hessian * scales.asDiagonal()).eigensystem();
  vectors = scales.asDiagonal() * vectors;
  const Vector along =
      product(gradient, vectors).cwiseQuotient(values.cwiseAbs().cwiseMax(kLeastCurvature));
  step = product(along, vectors.transpose());
  if (values.maxCoeff() > std::sqrt(kLeastCurvature))
    escape = vectors.col(values.size() - 1).transpose();
}

}  // namespace ridgekit

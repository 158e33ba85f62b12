#include "kernel/kernel_rungs.hpp"

#include "factor/cholesky_factor.hpp"
#include "factor/eigen_factor.hpp"
#include "factor/rounded_factor.hpp"
#include "kernel/whole_kernel.hpp"
#include "linalg/cholesky.hpp"
#include "linalg/product.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"

namespace ridgekit {
namespace {

// Roots this far apart cost eigenvectors two digits in the lightest rows.
constexpr double kMostRootSpread = 10;
// The matrices that an eigendecomposition holds at its peak.
constexpr double kEigenMatrices = 4;
// Up to this condition, each step of refinement from a float32 factor gains at least a digit and a
// half, and usually 3.
constexpr double kRoundedKernelLimit = 5e5;

// The upper part of S. A row without weight gets a diagonal entry, so that it leaves S regular.
Matrix weighted_kernel(const ArrayView& kernel, const Vector& roots) {
  const Index n = kernel.rows;
  Matrix s = uninitialised(n, n);
  for_each_block(kernel, Part::upper,
                 [&](Index i, Index j, const ArrayView& block) { block.copy_to(&s(i, j), n); });
  if (!(roots.array() == 1).all())
    for (Index i = 0; i < n; ++i)
      s.row(i).tail(n - i).array() *= roots[i] * roots.tail(n - i).array();
  const double largest = s.diagonal().cwiseAbs().maxCoeff();
  if (!(largest < kGreatestSquare)) throw out_of_range("the weighted kernel", "too large");
  for (Index i = 0; i < n; ++i)
    if (roots[i] == 0) s(i, i) = largest;
  return s;
}

}  // namespace

void require_kernel_memory(Index n, double n_matrices) {
  require_memory(n_matrices * n * n, "the exact kernel fit",
                 "set n_centers to a few thousand to approximate it");
}

bool are_even(const Vector& roots) {
  return roots.maxCoeff() <=
         kMostRootSpread * (roots.array() > 0).select(roots, kInfinity).minCoeff();
}

std::shared_ptr<const Factor> KernelRungs::cholesky(double shift, double limit) {
  require_kernel_memory(kernel_.rows, 1);
  if (is_rounded_) return rounded_cholesky(shift);
  Matrix s = weighted_kernel(kernel_, roots_);
  // The trace bounds the condition, and spares its estimate.
  double condition = s.diagonal().cwiseAbs().sum() / shift;
  s.diagonal().array() += shift;
  if (!(condition < limit))
    condition = cholesky_with_condition(s, s.diagonal().cwiseAbs().cwiseSqrt(), limit);
  else if (!ridgekit::cholesky(s))
    return {};
  if (!(condition < limit)) return {};
  return std::make_shared<CholeskyFactor>(std::move(s), 1 + condition);
}

// Frobenius's norm bounds the greatest eigenvalue, and the shift a true kernel's least. A few rows
// usually show that their ratio is too large before any work is done.
std::shared_ptr<const Factor> KernelRungs::rounded_cholesky(double shift) {
  constexpr Index kSampledRows = 8;
  const Index n = kernel_.rows;
  if (!triangle_) {
    const Matrix sample = kernel_.middle_rows((n - kSampledRows) / 2, kSampledRows).to_matrix();
    const double weight = roots_.squaredNorm() / n;
    if (!(weight * sample.norm() * std::sqrt(double(n) / kSampledRows) <
          kRoundedKernelLimit * shift))
      return {};
    triangle_.emplace(kernel_, roots_);
  }
  const double condition = triangle_->norm / shift + std::sqrt(n);
  if (!(condition < 4 * kRoundedKernelLimit)) return {};
  const auto upper_row = [&](Index i, Eigen::Ref<Vector> row) {
    row = triangle_->row(i);
    row[0] += shift;
  };
  return RoundedFactor::of(triangle_->diagonal.array().abs() + shift, upper_row, condition);
}

Rungs::Careful KernelRungs::careful(double shift, double, const Problems*) {
  const auto equilibrated = are_even(roots_) ? nullptr : equilibrated_eigenvectors(shift);
  return {equilibrated ? equilibrated : eigenvectors()};
}

std::shared_ptr<const Factor> KernelRungs::eigenvectors() {
  if (eigenvectors_) return eigenvectors_;
  require_kernel_memory(kernel_.rows, kEigenMatrices);
  return eigenvectors_ = std::make_shared<EigenFactor>(weighted_kernel(kernel_, roots_));
}

// With all rows scaled to one size, so that heavy rows hide no light ones.
std::shared_ptr<const Factor> KernelRungs::equilibrated_eigenvectors(double shift) const {
  require_kernel_memory(kernel_.rows, kEigenMatrices);
  Matrix s = weighted_kernel(kernel_, (roots_.array() > 0).cast<double>());
  mirror_upper(s);
  const Vector squares = s.cwiseAbs().maxCoeff() * roots_.array().square() + shift;
  const Vector scales = (squares.array() > 0).select(squares.cwiseSqrt().cwiseInverse(), 1),
               sizes = roots_.cwiseProduct(scales);
  for (Index i = 0; i < s.rows(); ++i) {
    s.row(i).array() *= sizes[i] * sizes.array();
    s(i, i) = roots_[i] == 0 ? 1 : s(i, i) + shift * scales[i] * scales[i];
  }
  return EigenFactor::of_scaled(std::move(s), scales);
}

}  // namespace ridgekit

#include "kernel/factor.hpp"

#include "factor/ladder.hpp"
#include "kernel/kernel_matrix.hpp"
#include "linalg/cholesky.hpp"
#include "linalg/product.hpp"
#include "linalg/triangular.hpp"
#include "linalg/tridiagonal.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"

namespace ridgekit {
namespace {

// The upper part of S. A row without weight gets a diagonal entry, so that it leaves S regular.
Matrix weighted_kernel(const ArrayView& kernel, const Vector& roots) {
  const Index n = kernel.rows;
  Matrix s = uninitialised(n, n);
  fill_kernel(kernel, s, true);
  if (!(roots.array() == 1).all())
    for (Index i = 0; i < n; ++i)
      s.row(i).tail(n - i).array() *= roots[i] * roots.tail(n - i).array();
  const double largest = s.diagonal().cwiseAbs().maxCoeff();
  if (!(largest < kGreatestSquare)) throw out_of_range("the weighted kernel", "too large");
  for (Index i = 0; i < n; ++i)
    if (roots[i] == 0) s(i, i) = largest;
  return s;
}

std::optional<KernelFactor> by_cholesky(const ArrayView& kernel, const Vector& roots,
                                        double shift) {
  KernelFactor factor{kCholesky, weighted_kernel(kernel, roots)};
  Matrix& s = factor.matrix;
  const double singular = 1 / rank_threshold(s.rows(), s.rows());
  const bool is_surely_regular = s.diagonal().cwiseAbs().sum() < singular * shift;
  s.diagonal().array() += shift;
  if (is_surely_regular
          ? cholesky(s)
          : cholesky_with_condition(s, s.diagonal().cwiseAbs().cwiseSqrt(), singular) < singular)
    return factor;
  return {};
}

KernelFactor eigenvectors_of(Matrix s) {
  mirror_upper(s);
  const double scale = std::max(s.cwiseAbs().maxCoeff(), kLeastSquare);
  s /= scale;
  auto [values, vectors] = Tridiagonal(std::move(s)).eigensystem();
  return {kEigen, std::move(vectors), scale * values};
}

KernelFactor by_eigenvectors(const ArrayView& kernel, const Vector& roots) {
  require_kernel_memory(kernel.rows, 4);
  return eigenvectors_of(weighted_kernel(kernel, roots));
}

// Of D (S + shift I) D, where D gives all rows one size, so that heavy rows hide no light ones.
// Empty if that is singular, since its pseudo-inverse would not be that of S + shift I.
std::optional<KernelFactor> by_equilibrated_eigenvectors(const ArrayView& kernel,
                                                         const Vector& roots, double shift) {
  require_kernel_memory(kernel.rows, 4);
  const Index n = kernel.rows;
  Matrix s = weighted_kernel(kernel, (roots.array() > 0).cast<double>());
  mirror_upper(s);
  const Vector squares = s.cwiseAbs().maxCoeff() * roots.array().square() + shift;
  const Vector scales = (squares.array() > 0).select(squares.cwiseSqrt().cwiseInverse(), 1),
               sizes = roots.cwiseProduct(scales);
  for (Index i = 0; i < n; ++i) {
    s.row(i).array() *= sizes[i] * sizes.array();
    s(i, i) = roots[i] == 0 ? 1 : s(i, i) + shift * scales[i] * scales[i];
  }
  KernelFactor factor = eigenvectors_of(std::move(s));
  if (!(factor.eigenvalues.cwiseAbs().minCoeff() > factor.rounding())) return {};
  factor.matrix.array().colwise() *= scales.transpose().array();
  factor.includes_shift = true;
  return factor;
}

}  // namespace

void KernelFactor::apply(MatrixRef columns) const {
  if (method == kCholesky)
    solve_upper_transposed(matrix, columns);
  else
    columns = product(matrix.transpose(), columns);
}

void KernelFactor::apply_transposed(MatrixRef columns) const {
  if (method == kCholesky)
    solve_upper(matrix, columns);
  else
    columns = product(matrix, columns);
}

double KernelFactor::rounding() const {
  return rank_threshold(matrix.rows(), matrix.rows()) * eigenvalues.cwiseAbs().maxCoeff();
}

Matrix KernelFactor::variances(const Vector& shifts) const {
  Matrix values = Matrix::Ones(matrix.rows(), shifts.size());
  if (method == kCholesky) return values;
  const double least = rounding();
  for (Index c = 0; c < shifts.size(); ++c) {
    const Eigen::ArrayXd totals =
        eigenvalues.transpose().array() + (includes_shift ? 0 : shifts[c]);
    values.col(c) = (totals.abs() > least).select(totals.inverse(), 0);
  }
  return values;
}

Matrix KernelFactor::inverse_diagonals(const Matrix& variances) const {
  require_kernel_memory(matrix.rows(), 1);
  Matrix squares = method == kCholesky ? inverse_transposed(matrix) : matrix;
  squares = squares.cwiseAbs2();
  return product(method == kCholesky ? ArrayView(squares).transposed() : ArrayView(squares),
                 variances);
}

void require_kernel_memory(Index n, double n_matrices) {
  require_memory(n_matrices * n * n, "the exact kernel fit",
                 "set n_centers to a few thousand to approximate it");
}

void for_each_kernel_factor(const ArrayView& kernel, const Vector& roots, const Vector& shifts,
                            size_t few_shifts,
                            FunctionRef<void(const KernelFactor&, const Indices&)> use) {
  const std::vector<Indices> groups = group_by_shift(shifts);
  // Unlike Cholesky's, the rounding of eigenvectors grows with the spread of the weights.
  const bool has_even_weights =
      roots.maxCoeff() <= 10 * (roots.array() > 0).select(roots, kInfinity).minCoeff();
  const bool shares_vectors = groups.size() > few_shifts && has_even_weights;
  Indices left;
  for (const Indices& group : groups) {
    const double shift = shifts[group[0]];
    auto factor = shares_vectors ? std::nullopt : by_cholesky(kernel, roots, shift);
    if (!factor && !has_even_weights) factor = by_equilibrated_eigenvectors(kernel, roots, shift);
    if (factor)
      use(*factor, group);
    else
      left.insert(left.end(), group.begin(), group.end());
  }
  if (!left.empty()) use(by_eigenvectors(kernel, roots), left);
}

}  // namespace ridgekit

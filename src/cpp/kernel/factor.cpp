#include "kernel/factor.hpp"

#include "kernel/kernel_matrix.hpp"
#include "linalg/cholesky.hpp"
#include "linalg/product.hpp"
#include "linalg/triangular.hpp"
#include "linalg/tridiagonal.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "solve/ladder.hpp"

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

KernelFactor by_eigenvectors(const ArrayView& kernel, const Vector& roots) {
  require_kernel_memory(kernel.rows, 4);
  Matrix s = weighted_kernel(kernel, roots);
  mirror_upper(s);
  const double scale = std::max(s.cwiseAbs().maxCoeff(), kLeastSquare);
  s /= scale;
  auto [values, vectors] = Tridiagonal(std::move(s)).eigensystem();
  return {kEigen, std::move(vectors), scale * values};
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

Matrix KernelFactor::variances(const Vector& shifts) const {
  Matrix values = Matrix::Ones(matrix.rows(), shifts.size());
  if (method == kCholesky) return values;
  const double rounding =
      rank_threshold(matrix.rows(), matrix.rows()) * eigenvalues.cwiseAbs().maxCoeff();
  for (Index c = 0; c < shifts.size(); ++c) {
    const Eigen::ArrayXd totals = eigenvalues.transpose().array() + shifts[c];
    values.col(c) = (totals.abs() > rounding).select(totals.inverse(), 0);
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
  const bool shares_vectors =
      groups.size() > few_shifts &&
      roots.maxCoeff() <= 10 * (roots.array() > 0).select(roots, kInfinity).minCoeff();
  Indices left;
  for (const Indices& group : groups) {
    const auto factor =
        shares_vectors ? std::nullopt : by_cholesky(kernel, roots, shifts[group[0]]);
    if (factor)
      use(*factor, group);
    else
      left.insert(left.end(), group.begin(), group.end());
  }
  if (!left.empty()) use(by_eigenvectors(kernel, roots), left);
}

}  // namespace ridgekit

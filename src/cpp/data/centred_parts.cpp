#include "data/centred_parts.hpp"

#include "data/shifted_rows.hpp"
#include "linalg/product.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

// An origin this many times its entries' distance from it would round away their digits.
constexpr double kSwampingOrigin = 8;

Indices swamped_columns(const SparseMatrix& x, const Vector& origin) {
  Indices swamped;
  if (origin.head(x.cols).isZero(0)) return swamped;
  const Compressed& runs = x.by_rows();
  std::vector<bool> is_swamped(x.cols);
  for (Index e = runs.starts[0]; e < runs.starts[runs.n_runs()]; ++e)
    if (const Index j = runs.indices[e];
        kSwampingOrigin * std::abs(runs.values[e] - origin[j]) < std::abs(origin[j]))
      is_swamped[j] = true;
  for (Index j = 0; j < x.cols; ++j)
    if (is_swamped[j]) swamped.push_back(j);
  return swamped;
}

// Null if there are none to add.
std::shared_ptr<const SparseParts> with_swamped_dense(const SparseParts& x, const Vector& origin) {
  const Indices swamped = swamped_columns(*x.scattered, origin);
  if (swamped.empty()) return {};
  const auto wide = std::make_shared<SparseParts>(x.scattered->with_dense_columns(swamped));
  Matrix values = uninitialised(x.dense.rows, x.dense.cols + wide->dense.cols);
  wide->dense.copy_to(values.data(), values.cols());
  x.dense.copy_to(values.data() + wide->dense.cols, values.cols());
  wide->dense = wide->owned_values = std::move(values);
  wide->dense_columns.insert(wide->dense_columns.end(), x.dense_columns.begin(),
                             x.dense_columns.end());
  return wide;
}

}  // namespace

CentredParts::CentredParts(const SparseParts& x, const Vector& origin, const Vector& offset)
    : widened_(with_swamped_dense(x, origin)),
      x_(widened_ ? *widened_ : x),
      dense_origin_(take_columns(origin, x_.dense_columns)),
      rest_of_mean_(origin.head(x.scattered->cols) + offset.head(x.scattered->cols)) {
  put_columns(take_columns(offset, x_.dense_columns), x_.dense_columns, rest_of_mean_);
}

void CentredParts::multiply(Index first, ConstMatrixRef coef, const Matrix& at_mean,
                            MatrixRef out) const {
  const Matrix start = -at_mean;
  ArrayView(start.data(), out.rows(), out.cols(), 0, 1).copy_to(out.data(), out.outerStride());
  add_product(1, ArrayView(*x_.scattered).middle_rows(first, out.rows()), coef, out);
  add_product(1, ShiftedRows(x_.dense.middle_rows(first, out.rows()), dense_origin_),
              take_rows(coef, x_.dense_columns), out);
}

Matrix CentredParts::at_mean(ConstMatrixRef coef) const { return product(rest_of_mean_, coef); }

Matrix CentredParts::times(ConstMatrixRef coef) const {
  Matrix out = uninitialised(x_.dense.rows, coef.cols());
  multiply(0, coef, at_mean(coef), out);
  return out;
}

Matrix CentredParts::transposed_times(ConstMatrixRef columns) const {
  Matrix out = product(ArrayView(*x_.scattered).transposed(), columns);
  const ShiftedRows dense(x_.dense, dense_origin_);
  put_rows(product(ArrayView(dense).transposed(), columns), x_.dense_columns, out);
  add_product(-1, rest_of_mean_.transpose(), column_sums(columns), out);
  return out;
}

Vector CentredParts::diagonal_forms(const Vector& diagonal) const {
  const Compressed& runs = x_.scattered->by_rows();
  Vector of_scattered = diagonal;
  for (const Index j : x_.dense_columns) of_scattered[j] = 0;
  // The terms of a row of zeros, which its entries then replace; infinite ones are counted.
  const auto term = [&](Index j, double value) {
    const double gap = value - rest_of_mean_[j];
    return of_scattered[j] < kInfinity ? Eigen::Array2d(of_scattered[j] * gap * gap, 0)
                                       : Eigen::Array2d(0, gap != 0);
  };
  Eigen::Array2d of_zeros(0, 0);
  for (Index j = 0; j < diagonal.size(); ++j) of_zeros += term(j, 0);
  Vector forms(runs.n_runs());
  for (Index i = 0; i < forms.size(); ++i) {
    Eigen::Array2d sum = of_zeros;
    for (Index e = runs.starts[i]; e < runs.starts[i + 1]; ++e)
      sum += term(runs.indices[e], runs.values[e]) - term(runs.indices[e], 0);
    forms[i] = sum[1] > 0 ? kInfinity : std::max(sum[0], 0.0);
  }
  for (Index d = 0; d < x_.dense.cols; ++d) {
    const Index j = x_.dense_columns[d];
    if (diagonal[j] == 0) continue;
    const Vector gaps =
        transpose_of(x_.dense.column(d)).array() - dense_origin_[d] - rest_of_mean_[j];
    forms += (gaps.array() != 0).select(diagonal[j] * gaps.cwiseAbs2(), 0);
  }
  return forms;
}

Vector CentredParts::quadratic_forms(const Vector& diagonal, const ArrayView& root) const {
  constexpr Index kStep = 240;
  Vector forms = diagonal_forms(diagonal);
  const Matrix columns = transpose_of(root), of_mean = at_mean(columns);
  const Index n = forms.size();
  const double work = (x_.scattered->by_rows().size() + n * (1.0 + x_.dense.cols)) * root.rows;
  parallel_for(ceil_div(n, kStep), threads_for(4 * work), [&](Index task) {
    check_interrupt();
    Matrix along(std::min(kStep, n - task * kStep), root.rows);
    multiply(task * kStep, columns, of_mean, along);
    forms.segment(task * kStep, along.rows()) += along.rowwise().squaredNorm();
  });
  return forms;
}

}  // namespace ridgekit

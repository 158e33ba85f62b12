#include "data/centred_parts.hpp"

#include "data/shifted_rows.hpp"
#include "linalg/product.hpp"
#include "linalg/row_operations.hpp"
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

// out += (x - origin) coef. A small, narrow block is quicker to shift whole.
void add_shifted_product(const ArrayView& x, const Vector& origin, ConstMatrixRef coef,
                         MatrixRef out) {
  constexpr Index kMostCopiedRows = 1024;
  if (origin.isZero(0)) return add_product(1, x, coef, out);
  if (x.cols > kWidestInPlace || x.rows > kMostCopiedRows)
    return add_product(1, ShiftedRows(x, origin), coef, out);
  Matrix shifted = x.to_matrix();
  for (Index i = 0; i < x.rows; ++i) add_scaled(-1, origin.data(), x.cols, &shifted(i, 0));
  add_product(1, shifted, coef, out);
}

}  // namespace

CentredParts::CentredParts(const SparseParts& x, const Vector& origin, const Vector& offset)
    : widened_(with_swamped_dense(x, origin)),
      rest_of_mean_(origin.head(x.scattered->cols) + offset.head(x.scattered->cols)) {
  parts_ = widened_ ? widened_.get() : &x;
  dense_ = parts_->dense;
  dense_origin_ = take_columns(origin, parts_->dense_columns);
  put_columns(take_columns(offset, parts_->dense_columns), parts_->dense_columns, rest_of_mean_);
}

CentredParts::CentredParts(const ArrayView& x, const Vector& origin, const Vector& offset)
    : dense_(x), dense_origin_(origin.head(x.cols)), rest_of_mean_(offset.head(x.cols)) {
  if (x.is_sparse()) *this = CentredParts(x.entries().parts(), origin, offset);
}

double CentredParts::row_work(Index n_columns) const {
  const double of_dense = dense_.cols * (n_columns + 8.0);
  if (!parts_) return of_dense;
  return of_dense + parts_->scattered->as_given().first.size() * (4 * n_columns + kEntryCost) /
                        std::max<Index>(dense_.rows, 1);
}

void CentredParts::multiply(Index first, ConstMatrixRef coef, const Matrix& at_mean,
                            MatrixRef out) const {
  const Matrix start = -at_mean;
  ArrayView(start.data(), out.rows(), out.cols(), 0, 1).copy_to(out.data(), out.outerStride());
  const ArrayView dense = dense_.middle_rows(first, out.rows());
  if (!parts_) return add_shifted_product(dense, dense_origin_, coef, out);
  add_product(1, ArrayView(*parts_->scattered).middle_rows(first, out.rows()), coef, out);
  add_shifted_product(dense, dense_origin_, take_rows(coef, parts_->dense_columns), out);
}

Matrix CentredParts::at_mean(ConstMatrixRef coef) const {
  return rest_of_mean_.isZero(0) ? zeros(1, coef.cols()) : product(rest_of_mean_, coef);
}

Matrix CentredParts::times(ConstMatrixRef coef) const {
  Matrix out = uninitialised(dense_.rows, coef.cols());
  multiply(0, coef, at_mean(coef), out);
  return out;
}

void CentredParts::add_transposed_product(Index first, ConstMatrixRef columns,
                                          MatrixRef out) const {
  const ShiftedRows shifted(dense_.middle_rows(first, columns.rows()), dense_origin_);
  const ArrayView dense = shifted.view().transposed();
  if (parts_) {
    add_product(1, ArrayView(*parts_->scattered).middle_rows(first, columns.rows()).transposed(),
                columns, out);
    Matrix of_dense = take_rows(out, parts_->dense_columns);
    add_product(1, dense, columns, of_dense);
    put_rows(of_dense, parts_->dense_columns, out);
  } else {
    add_product(1, dense, columns, out);
  }
  if (!rest_of_mean_.isZero(0))
    add_product(-1, rest_of_mean_.transpose(), column_sums(columns), out);
}

Matrix CentredParts::transposed_times(ConstMatrixRef columns) const {
  Matrix out = zeros(rest_of_mean_.size(), columns.cols());
  add_transposed_product(0, columns, out);
  return out;
}

Vector CentredParts::diagonal_forms(const Vector& diagonal) const {
  const Compressed& runs = parts_->scattered->by_rows();
  Vector of_scattered = diagonal;
  for (const Index j : parts_->dense_columns) of_scattered[j] = 0;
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
  for (Index d = 0; d < dense_.cols; ++d) {
    const Index j = parts_->dense_columns[d];
    if (diagonal[j] == 0) continue;
    const Vector gaps =
        transpose_of(dense_.column(d)).array() - dense_origin_[d] - rest_of_mean_[j];
    forms += (gaps.array() != 0).select(diagonal[j] * gaps.cwiseAbs2(), 0);
  }
  return forms;
}

Vector CentredParts::quadratic_forms(const Vector& diagonal, const ArrayView& root) const {
  constexpr Index kStep = 240;
  Vector forms = diagonal_forms(diagonal);
  const Matrix columns = transpose_of(root), of_mean = at_mean(columns);
  const Index n = forms.size();
  parallel_blocks(n, kStep, threads_for(n * row_work(root.rows)), [&](Index first, Index count) {
    Matrix along(count, root.rows);
    multiply(first, columns, of_mean, along);
    forms.segment(first, count) += along.rowwise().squaredNorm();
  });
  return forms;
}

}  // namespace ridgekit

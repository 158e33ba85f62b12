#include "summary/stream_summary.hpp"

#include "linalg/cholesky.hpp"
#include "linalg/product.hpp"
#include "linalg/qr.hpp"
#include "linalg/triangular.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "runtime/simd.hpp"

namespace ridgekit {
namespace {

// A factor from the Gram matrix is off by epsilon times its condition in every direction, which
// stays so under merging. Constant columns are exact zeros, and are left out of that condition.
std::optional<Matrix> triangle_from_gram(const Moments& moments, const Matrix* root = nullptr) {
  const Index p = moments.n_features, k = moments.n_targets;
  const Vector squares = moments.summed_squares.head(p + k);
  if ((squares.array() > 0 && squares.array() < kLeastSquare).any()) return {};
  const Vector scales = (squares.array() > 0).select(squares.cwiseSqrt(), 1);
  Matrix r = zeros(p + k, p + k);
  r.topRows(moments.products.rows()) = moments.products;
  for (Index j = 0; j < p; ++j)
    if (squares[j] == 0) r(j, j) = 1;
  auto features = r.topLeftCorner(p, p);
  if (root)
    features = *root;
  else if (!(cholesky_with_condition(features, scales.head(p), kDirectLimit) <= kDirectLimit))
    return {};
  solve_upper_transposed(features, r.topRightCorner(p, k));
  if (moments.products.rows() > p) {
    auto unexplained = r.bottomRightCorner(k, k);
    add_product(-1, r.topRightCorner(p, k).transpose(), r.topRightCorner(p, k), unexplained,
                Part::upper);
    for (Index t = 0; t < k; ++t)
      if (squares[p + t] == 0) unexplained(t, t) = 1;
    // The targets' block only bears on residual sums, which need fewer digits.
    constexpr double kLimit = 1 / kLeastResidualShare;
    if (!(cholesky_with_condition(unexplained, scales.tail(k), kLimit) <= kLimit)) return {};
  }
  for (Index j = 0; j < p + k; ++j)
    if (squares[j] == 0) r(j, j) = 0;
  zero_below_diagonal(r);
  return r;
}

// The row whose products are those about zero less those about the mean.
Vector weighted_mean(const Moments& moments) {
  return std::sqrt(moments.total_weight) * moments.mean();
}

// `row` is padded to whole vectors.
Moments moments_of_row(Vector row, double weight) {
  Moments single;
  single.n_samples = 1;
  single.total_weight = weight;
  single.offset = single.summed_squares = Vector::Zero(row.size());
  single.raw_squares = (weight * row).cwiseProduct(row);
  single.origin = std::move(row);
  return single;
}

bool is_in_range(const Moments& moments) {
  return moments.total_weight < kGreatestSquare &&
         (moments.raw_squares.array() < kGreatestSquare).all();
}

// Tells a column whose squares underflow from a constant one, while its rows can still be read.
void mark_faint_columns(const RowSource& source, Moments& moments) {
  Indices faint;
  for (Index j = 0; j < moments.n_features; ++j)
    if (moments.summed_squares[j] < kFaintSquare) faint.push_back(j);
  for (const Index j : varying_columns(source, moments, faint))
    moments.summed_squares[j] = kFaintSquare;
}

// Those of a fit without an intercept count as centred on a mean of zero.
Moments without_products(const Moments& moments) {
  return {moments.n_features,
          moments.n_targets,
          moments.n_samples,
          moments.total_weight,
          true,
          moments.origin,
          moments.offset,
          {},
          moments.summed_squares,
          moments.raw_squares};
}

}  // namespace

Moments moments_of_no_rows(Index p, Index k) {
  const Vector none = Vector::Zero(simd::padded(p + k));
  return {p, k, 0, 0, true, none, none, {}, none, none};
}

void require_in_range(const Moments& moments) {
  if (!is_in_range(moments)) throw out_of_range("X, Y or sample_weight", "too large");
}

Moments SummaryView::moments_about(bool centre) const {
  require_in_range(moments);
  Moments whole = moments;
  if (!centre) {
    const Vector mean = weighted_mean(moments);
    whole.summed_squares = moments.centred_squares() +
                           (mean.array() != 0).select(mean.cwiseAbs2().cwiseMax(kFaintSquare), 0);
    whole.raw_squares = whole.summed_squares;
    whole.is_centred = false;
    whole.origin.setZero();
    whole.offset.setZero();
  }
  for (Index j = moments.n_features; j < r.cols; ++j)
    if (whole.summed_squares[j] > 0 && whole.summed_squares[j] < kLeastSquare)
      throw out_of_range("Y", "too small");
  return whole;
}

Matrix SummaryView::whole_factor() const {
  Matrix whole = r.to_matrix();
  if (!waiting) return whole;
  Matrix rows(waiting->count, r.cols);
  for (const WaitingRows* own = waiting; own; own = own->earlier.get())
    rows.middleRows(own->count - own->latest.rows(), own->latest.rows()) = own->latest;
  absorb_rows(rows, whole);
  return whole;
}

Summary SummaryView::summary(bool centre, Extent extent) const {
  Moments whole = moments_about(centre);
  Triangle triangle{whole_factor(), {}};
  if (!centre) absorb_rows(weighted_mean(moments).head(r.cols), triangle.r);
  if (extent != Extent::none) {
    const Index n_leading = extent == Extent::features ? moments.n_features : r.cols;
    const auto rows = triangle.r.topRows(n_leading);
    whole.products = zeros(n_leading, r.cols);
    add_product(1, rows.leftCols(n_leading).transpose(), rows, whole.products, Part::upper);
  }
  return {std::move(whole), std::move(triangle), is_single};
}

Matrix AddedRows::rows(bool centre) const {
  Matrix all(about_own_mean.rows() + 1, about_own_mean.cols());
  all << (centre ? between : own_mean).head(all.cols()), about_own_mean;
  return all;
}

StreamSummary::StreamSummary(Index p, Index k)
    : moments(moments_of_no_rows(p, k)), r(Matrix::Zero(p + k, p + k)) {}

std::optional<StreamSummary> StreamSummary::from_gram(const Moments& moments, const Matrix* root) {
  // Squares of zero may have underflowed, which the column's other products then show.
  for (Index j = 0, q = moments.products.cols(); j < moments.n_features; ++j)
    if (moments.summed_squares[j] == 0 &&
        (moments.products.col(j).head(j).any() || moments.products.row(j).tail(q - j).any()))
      return {};
  auto triangle = triangle_from_gram(moments, root);
  if (!triangle) return {};
  return StreamSummary(without_products(moments), std::move(*triangle));
}

StreamSummary StreamSummary::from_triangle(Summary& summary) {
  const Matrix& first_rows = summary.triangle().r;
  StreamSummary rows(without_products(summary.moments()),
                     zeros(first_rows.cols(), first_rows.cols()));
  rows.r.topRows(first_rows.rows()) = first_rows;
  mark_faint_columns(*summary.source(), rows.moments);
  return rows;
}

AddedRows add_to_moments(const RowSource& source, Moments& moments) {
  if (source.n_rows == 1) {
    const Index q = source.n_columns();
    Vector row = Vector::Zero(simd::padded(q));
    double weight = 1;
    source.read(0, Matrix::Map(row.data(), 1, q), &weight);
    // Any other row is dropped or refused below.
    if (const Moments own = moments_of_row(std::move(row), weight);
        weight >= kLeastSquare && is_in_range(own))
      return {Matrix(0, q), moments.merge_means(own), weighted_mean(own)};
  }
  const bool is_short = source.n_rows <= source.n_columns();
  Moments own = summarise(source, true, is_short ? Extent::none : Extent::all_columns);
  if (own.n_samples == 0) return {};
  mark_faint_columns(source, own);
  Matrix rows;
  if (is_short) {
    // The rows themselves are fewer than those of their factor.
    for_each_centred_block(source, own, source.n_rows, 0, source.n_rows,
                           [&](RowBlock& block, Index) { rows = block.rows(); });
  } else {
    auto fast = triangle_from_gram(own);
    rows = fast ? std::move(*fast) : triangularise(source, own).r;
  }
  return {std::move(rows), moments.merge_means(own), weighted_mean(own)};
}

AddedRows StreamSummary::add(const RowSource& source) {
  const bool is_first = moments.n_samples == 0;
  AddedRows added = add_to_moments(source, moments);
  if (added.size() > 0) absorb(added.between, added.about_own_mean, is_first);
  return added;
}

void StreamSummary::clear() {
  const Index q = moments.n_features + moments.n_targets;
  moments.total_weight = moments.n_samples = 0;
  for (Vector* vector :
       {&moments.origin, &moments.offset, &moments.summed_squares, &moments.raw_squares})
    vector->setZero(simd::padded(q));
  r.setZero(q, q);
}

void StreamSummary::add_row(const double* row, double weight) {
  Vector padded = Vector::Zero(moments.origin.size());
  std::copy_n(row, r.cols(), padded.data());
  absorb_rows(moments.merge_means(moments_of_row(std::move(padded), weight)).head(r.cols()), r);
}

void StreamSummary::merge(const StreamSummary& other) {
  if (other.moments.n_samples == 0) return;
  const bool is_first = moments.n_samples == 0;
  absorb(moments.merge_means(other.moments), other.r, is_first);
}

void StreamSummary::decay(double factor) {
  moments.total_weight *= factor;
  r *= std::sqrt(factor);
  for (Index j = 0; j < r.cols(); ++j) {
    double &squares = moments.summed_squares[j], &raw = moments.raw_squares[j];
    const bool fades = squares >= kLeastSquare && squares * factor < kLeastSquare;
    const bool is_faint = squares > 0 && squares < kLeastSquare;
    squares = fades ? 0 : std::max(squares * factor, is_faint ? kFaintSquare : 0);
    raw *= factor;
    if (!fades) continue;
    r.col(j).setZero();
    moments.offset[j] = 0;
    if (raw < 2 * kLeastSquare) raw = moments.origin[j] = 0;
  }
}

void StreamSummary::absorb(const Vector& between, const Matrix& rows, bool is_first) {
  if (is_first && rows.rows() == r.rows() && rows.isUpperTriangular(0)) {
    r = rows;
    return;
  }
  Matrix all(rows.rows() + 1, r.cols());
  all << between.head(r.cols()), rows;
  absorb_rows(all, r);
}

}  // namespace ridgekit

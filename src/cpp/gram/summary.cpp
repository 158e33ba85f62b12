#include "gram/summary.hpp"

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
std::optional<Matrix> triangle_from_gram(const Moments& moments) {
  const Index p = moments.n_features, k = moments.n_targets;
  const Vector squares = moments.summed_squares.head(p + k);
  if ((squares.array() > 0 && squares.array() < kLeastSquare).any()) return {};
  const Vector scales = (squares.array() > 0).select(squares.cwiseSqrt(), 1);
  Matrix r = zeros(p + k, p + k);
  r.topRows(moments.products.rows()) = moments.products;
  for (Index j = 0; j < p; ++j)
    if (squares[j] == 0) r(j, j) = 1;
  auto features = r.topLeftCorner(p, p);
  if (!(cholesky_with_condition(features, scales.head(p), kDirectLimit) <= kDirectLimit)) return {};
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

}  // namespace

Summary::Summary(Index p, Index k) {
  moments.n_features = p;
  moments.n_targets = k;
  moments.is_centred = true;
  clear();
}

std::optional<Summary> Summary::from_gram(const Moments& moments) {
  // Squares of zero may have underflowed, which the column's other products then show.
  for (Index j = 0, q = moments.products.cols(); j < moments.n_features; ++j)
    if (moments.summed_squares[j] == 0 &&
        (moments.products.col(j).head(j).any() || moments.products.row(j).tail(q - j).any()))
      return {};
  auto triangle = triangle_from_gram(moments);
  if (!triangle) return {};
  Summary summary(0, 0);
  summary.moments = moments;
  summary.moments.products.resize(0, 0);
  summary.moments.is_centred = true;
  summary.r = std::move(*triangle);
  return summary;
}

void Summary::add(const RowSource& source) {
  const bool is_short = source.n_rows <= r.cols();
  Summary part(0, 0);
  Moments& own = part.moments =
      summarise(source, true, is_short ? Extent::none : Extent::all_columns);
  if (own.n_samples == 0) return;
  Indices faint;
  for (Index j = 0; j < own.n_features; ++j)
    if (own.summed_squares[j] < kFaintSquare) faint.push_back(j);
  for (const Index j : varying_columns(source, own, faint)) own.summed_squares[j] = kFaintSquare;
  if (is_short) {
    // The rows themselves are fewer than those of their factor.
    part.r.resize(source.n_rows, r.cols());
    for_each_centred_block(source, own, source.n_rows, 0, source.n_rows,
                           [&](RowBlock& block, Index) { part.r = block.rows(); });
  } else {
    auto fast = triangle_from_gram(own);
    part.r = fast ? std::move(*fast) : triangularise(source, own).r;
  }
  merge(part);
}

void Summary::clear() {
  const Index q = moments.n_features + moments.n_targets;
  moments.total_weight = moments.n_samples = 0;
  for (Vector* vector :
       {&moments.origin, &moments.offset, &moments.summed_squares, &moments.raw_squares})
    vector->setZero(simd::padded(q));
  r.setZero(q, q);
}

void Summary::add_row(const double* row, double weight) {
  Moments single;
  single.n_samples = 1;
  single.total_weight = weight;
  single.origin = single.offset = single.summed_squares = Vector::Zero(moments.origin.size());
  std::copy_n(row, r.cols(), single.origin.data());
  single.raw_squares = weight * single.origin.cwiseAbs2();
  absorb_rows(moments.merge_means(single).head(r.cols()), r);
}

void Summary::merge(const Summary& other) {
  if (other.moments.n_samples == 0) return;
  if (moments.n_samples == 0 && other.r.rows() == r.rows() && other.r.isUpperTriangular(0)) {
    moments.merge_means(other.moments);
    r = other.r;
    return;
  }
  Matrix rows(other.r.rows() + 1, r.cols());
  rows.row(0) = moments.merge_means(other.moments).head(r.cols());
  rows.bottomRows(other.r.rows()) = other.r;
  absorb_rows(rows, r);
}

void Summary::require_in_range() const {
  if (!(moments.total_weight < kGreatestSquare &&
        (moments.raw_squares.array() < kGreatestSquare).all()))
    throw out_of_range("X, Y or sample_weight", "too large");
}

Design Summary::design(bool centre) const {
  require_in_range();
  const Index q = r.cols();
  Moments whole = moments;
  Triangle triangle{r, {}};
  if (!centre) {
    const Vector level = std::sqrt(moments.total_weight) * moments.mean();
    absorb_rows(level.head(q), triangle.r);
    whole.summed_squares = moments.centred_squares() +
                           (level.array() != 0).select(level.cwiseAbs2().cwiseMax(kFaintSquare), 0);
    whole.raw_squares = whole.summed_squares;
    whole.is_centred = false;
    whole.origin.setZero();
    whole.offset.setZero();
  }
  for (Index j = moments.n_features; j < q; ++j)
    if (whole.summed_squares[j] > 0 && whole.summed_squares[j] < kLeastSquare)
      throw out_of_range("Y", "too small");
  whole.products = zeros(q, q);
  add_product(1, triangle.r.transpose(), triangle.r, whole.products, Part::upper);
  return {std::move(whole), std::move(triangle)};
}

}  // namespace ridgekit

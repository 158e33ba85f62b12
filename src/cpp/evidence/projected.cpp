#include "evidence/projected.hpp"

#include "linalg/column_basis.hpp"
#include "linalg/product.hpp"
#include "linalg/qr.hpp"

namespace ridgekit {
namespace {

// A full penalty's null space is known to about this share, which the rank rule must allow for.
constexpr double kNullSpaceError = 1e-10;

// The norm of each coordinate by which its rank is judged.
Vector rank_norms(const Moments& moments, const PenaltySum& penalties, double threshold) {
  const Index p = moments.n_features;
  Vector squares = moments.raw_squares.head(p);
  for (Index j = 0; j < p; ++j)
    if (!penalties.keeps(j))
      squares[j] += std::pow(kNullSpaceError / threshold, 2) * moments.summed_squares[j];
  penalties.to_coordinate_squares(squares, index_range(p));
  return squares.cwiseSqrt();
}

// Rows with the summary's products, and what they leave of the targets'. The triangle of a wide
// design would pad its few rows with rounding, on which Jacobi's method spends most of its time.
std::pair<Matrix, Matrix> fewest_rows(Summary& summary, Index n_unpenalised) {
  const Moments& moments = summary.moments();
  const Index p = moments.n_features, k = moments.n_targets;
  const Index n = summary.source() ? summary.source()->n_rows : p;
  if (n >= p || n <= n_unpenalised) {
    const Triangle& triangle = summary.triangle();
    return {triangle.r.topRows(p), triangle.r.rows() > p
                                       ? Matrix(triangle.r.bottomRightCorner(k, k))
                                       : Matrix(triangle.residual_squares.cwiseSqrt())};
  }
  Matrix rows;
  for_each_centred_block(*summary.source(), moments, n, 0, n,
                         [&](RowBlock& block, Index) { rows = block.rows(); });
  return {std::move(rows), Matrix::Zero(moments.products.rows() > p ? k : 1, k)};
}

// Leaves no more rows than coordinates.
void shorten(Projected& projected) {
  const Index q = projected.n_coordinates(), width = projected.rows.cols();
  Matrix& unexplained = projected.unexplained;
  const bool has_triangle = unexplained.rows() == width - q;
  Matrix r = Matrix::Zero(has_triangle ? width : q, width);
  if (has_triangle) r.bottomRightCorner(width - q, width - q) = unexplained;
  const Vector left = absorb_rows(projected.rows, r);
  projected.rows = r.topRows(q);
  if (has_triangle)
    unexplained = r.bottomRightCorner(width - q, width - q);
  else
    unexplained = (unexplained.cwiseAbs2() + left).cwiseSqrt();
}

}  // namespace

Matrix target_products(const Moments& moments, TargetRange targets) {
  const Index first = moments.n_features + targets.first;
  if (moments.products.rows() > moments.n_features)
    return moments.products.bottomRightCorner(targets.count, targets.count);
  const double mean_square = moments.total_weight * std::pow(moments.offset[first], 2);
  return Matrix::Constant(1, 1, std::max(moments.summed_squares[first] - mean_square, 0.0));
}

Projected Projected::of(Summary& summary, const PenaltySum& penalties, const Matrix& prior_mean) {
  const Moments& moments = summary.moments();
  const Index p = moments.n_features, k = moments.n_targets;
  const double threshold = rank_threshold(moments.n_samples, p + k);
  auto [rows, unexplained] = fewest_rows(summary, std::ssize(penalties.unpenalised));
  if (prior_mean.size()) add_product(-1, rows.leftCols(p), prior_mean, rows.rightCols(k));
  penalties.to_coordinates(rows, index_range(p));
  const Matrix columns = transpose_of(rows);
  const Vector norms = rank_norms(moments, penalties, threshold);
  Indices kept;
  std::ranges::set_difference(index_range(p + k), penalties.unpenalised, std::back_inserter(kept));
  Matrix left = take_rows(columns, kept);
  kept.resize(kept.size() - k);
  Vector squares = left.topRows(std::ssize(kept)).rowwise().squaredNorm();
  Matrix of_free;  // the triangle of the independent ones
  if (!penalties.unpenalised.empty()) {
    const ColumnBasis free(take_rows(columns, penalties.unpenalised),
                           take_columns(norms, penalties.unpenalised), threshold);
    free.rotate_rows(left);
    left = left.rightCols(rows.rows() - free.rank()).eval();
    of_free = free.triangle();
  }
  for (Index c = 0; c < std::ssize(kept) && !penalties.unpenalised.empty(); ++c)
    if (left.row(c).norm() <= threshold * norms[kept[c]]) left.row(c).setZero();
  Indices tangled;
  for (const Index c : penalties.tangled)
    tangled.push_back(std::ranges::lower_bound(kept, c) - kept.begin());

  Projected projected{transpose_of(left),
                      std::move(unexplained),
                      take_columns(penalties.weights, kept),
                      std::move(tangled),
                      moments.n_samples - moments.is_centred - of_free.rows(),
                      log_gram_determinant(of_free) - penalties.log_volume,
                      moments.raw_squares.segment(p, k).cwiseSqrt(),
                      threshold,
                      std::move(squares)};
  if (projected.rows.rows() > projected.n_coordinates()) shorten(projected);
  return projected;
}

Matrix Projected::unexplained_of(TargetRange targets) const {
  return unexplained.rows() > 1 ? unexplained : Matrix(unexplained.col(targets.first));
}

}  // namespace ridgekit

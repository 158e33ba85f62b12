#include "summary/feature_rows.hpp"

#include "linalg/product.hpp"
#include "linalg/row_operations.hpp"
#include "linalg/triangular.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "summary/moments.hpp"

namespace ridgekit {

FeatureRows::FeatureRows(const DataRows& rows, const Semidefinite& prior, bool fit_intercept)
    : RowSource(rows.n_features, 0, 0),
      data_(rows.data()),
      prior_(prior),
      fit_intercept_(fit_intercept) {
  if (is_worth_sparse_gram(profile_of(data_.x).n_column_pairs, rows.n_features, rows.n_rows))
    sparse_.emplace(rows, fit_intercept);
  const Vector weights = rows.all_weights();
  for (Index i = 0; i < weights.size(); ++i)
    if (weights[i] > 0) samples_.push_back(i);
  const Index n = std::ssize(samples_);
  // A bad value in a dropped row would not show in any sum.
  if (n < weights.size() && !data_.omit_nan) data_.check_all();
  for (Index j = 0; j < n_rows; ++j)
    if (prior.diagonal(j) == 0) free_features_.push_back(j);
  const Index n_free = std::ssize(free_features_), n_removed = n_free + fit_intercept;
  // Reflections keep light rows accurate only if the heavy ones come first.
  if (n_removed > 0) std::ranges::stable_sort(samples_, {}, [&](Index i) { return -weights[i]; });
  is_reordered_ = samples_ != index_range(weights.size());
  weights_ = take_columns(weights, samples_);
  root_weights_ = weights_.cwiseSqrt();
  n_features = n;
  origin_ = sparse_ ? sparse_->origin : Vector::Zero(n_rows);
  if (sparse_)
    whole_ = sparse_->x();
  else if (suits_products())
    whole_ = data_.x;
  if (n_removed == 0 || n == 0) return;

  Matrix columns(n_removed, n);
  Vector norms(n_removed);
  for (Index f = 0; f < n_free; ++f) {
    const Matrix column = data_.x.column(free_features_[f]).to_matrix();
    const Matrix raw = column.array() + (data_.x_origin ? (*data_.x_origin)[free_features_[f]] : 0);
    gather(raw.data(), false, &columns(f, 0));
    norms[f] = columns.row(f).norm();
    gather(column.data(), fit_intercept, &columns(f, 0));
  }
  if (fit_intercept) {
    columns.row(n_free) = root_weights_;
    norms[n_free] = root_weights_.norm();
  }
  if (!(norms.squaredNorm() < kGreatestSquare)) {
    explain_non_finite();
    throw out_of_range("X or sample_weight", "too large");
  }
  removed_.emplace(std::move(columns), norms, rank_threshold(n, n_rows));
  n_features = n - removed_->rank();
  if (fit_intercept) norms[n_free] = 0;
  if (n_free > 0) free_norms_ = take_columns(norms, removed_->basis());
}

// Weighting and centring after the product is accurate unless either is drastic.
bool FeatureRows::suits_products() const {
  // Each of these two ratios of squares costs at most one digit of the rows.
  constexpr double kMostWeightRatio = 100, kMostMeanToSpread = 16;
  constexpr Index kSampledRows = 8;
  const Index n = weights_.size();
  if (data_.x.lazy || !prior_.is_identity() || n < std::max(data_.n_samples(), 2 * kSampledRows) ||
      weights_.maxCoeff() > kMostWeightRatio * weights_.minCoeff())
    return false;
  if (!fit_intercept_) return true;
  Matrix rows(kSampledRows, n_rows);
  for (Index i = 0; i < kSampledRows; ++i)
    data_.x.middle_rows(i * n / kSampledRows, 1).copy_to(&rows(i, 0), n_rows);
  const Vector mean = column_sums(rows) / kSampledRows;
  return kSampledRows * mean.squaredNorm() <=
         kMostMeanToSpread * (rows.rowwise() - mean).squaredNorm();
}

void FeatureRows::gather(const double* per_sample, bool shift, double* weighted) const {
  const Index n = root_weights_.size();
  // The intercept absorbs any shift, and this one spares a large mean from rounding.
  const double reference = shift ? per_sample[samples_[0]] : 0;
  if (is_reordered_) {
    for (Index i = 0; i < n; ++i)
      weighted[i] = (per_sample[samples_[i]] - reference) * root_weights_[i];
  } else {
    Vector::Map(weighted, n) =
        (Vector::Map(per_sample, n).array() - reference) * root_weights_.array();
  }
}

void FeatureRows::reduce(const ArrayView& per_sample, MatrixRef reduced) const {
  if (!removed_ && !is_reordered_ && data_.weights.empty())
    return per_sample.copy_to(reduced.data(), reduced.outerStride());
  if (n_features == 0) return;
  const Matrix values = per_sample.to_matrix();
  Vector weighted(root_weights_.size());
  for (Index i = 0; i < values.rows(); ++i) {
    gather(values.row(i).data(), fit_intercept_, weighted.data());
    if (removed_) removed_->rotate_rows(weighted);
    reduced.row(i) = weighted.tail(n_features);
  }
}

bool FeatureRows::read(Index first, MatrixRef rows, double* weights) const {
  reduce(data_.x.transposed().middle_rows(first, rows.rows()), rows);
  if (prior_.is_identity()) return false;
  for (Index j = 0; j < rows.rows(); ++j) weights[j] = variance(first + j);
  return true;
}

Vector FeatureRows::feature_norms() const {
  Vector squares = Vector::Zero(n_rows);
  for (Index i = 0; i < weights_.size(); ++i) {
    check_interrupt();
    if (data_.x.is_sparse() && !data_.x_origin)
      data_.x.visit_row(
          samples_[i], [&](Index j, double value) { squares[j] += weights_[i] * (value * value); });
    else
      squares += weights_[i] * data_.raw_row(samples_[i]).cwiseAbs2();
  }
  return squares.cwiseSqrt();
}

double FeatureRows::free_moves_estimate(double reduced_squares) const {
  if (free_norms_.isZero(0)) return 0;
  const Index n = weights_.size();
  const Vector origin = data_.raw_row(samples_[0]) * double(fit_intercept_), spreads = variances();
  double squares = reduced_squares;
  for (const Index i : {Index(0), std::min<Index>(1, n - 1), n - 1})
    squares += n * weights_[i] * (data_.raw_row(samples_[i]) - origin).cwiseAbs2().dot(spreads);
  return squares * scaled_inverse_norm(removed_->triangle(), free_norms_, 0);
}

// The last block of the triangle is a root of the shift times the posterior covariance of the
// unpenalised coefficients, in the units of their norms.
bool FeatureRows::hides_prior(double shift) const {
  if (free_norms_.isZero(0)) return false;
  const Index n = weights_.size(), n_removed = removed_->rank(), height = qr_block_rows(n);
  Matrix triangle = zeros(n, n);
  triangle.diagonal().head(n_features).setConstant(std::sqrt(shift));
  for (Index first = 0; first < n_rows; first += height) {
    const Index count = std::min(height, n_rows - first);
    const Matrix values = data_.x.transposed().middle_rows(first, count).to_matrix();
    Matrix rotated(count, n), rows(count, n);
    for (Index j = 0; j < count; ++j) {
      gather(values.row(j).data(), fit_intercept_, &rotated(j, 0));
      rotated.row(j) *= std::sqrt(variance(first + j));
    }
    removed_->rotate_rows(rotated);
    Matrix moves = transpose_of(rotated.leftCols(n_removed));
    solve_upper(removed_->triangle(), moves);
    rows << rotated.rightCols(n_features), moves.transpose() * free_norms_.asDiagonal();
    check_interrupt();
    absorb_rows(rows, triangle);
  }
  const auto root = triangle.bottomRightCorner(n_removed, n_removed);
  return rank_threshold(n, n_rows) * root.rowwise().norm().maxCoeff() >= std::sqrt(shift);
}

Matrix FeatureRows::reduce_targets(const Matrix& y) const {
  Matrix reduced(y.cols(), n_features);
  reduce(y.transpose(), reduced);
  if (!(reduced.squaredNorm() < kGreatestSquare)) {
    data_.check_all();
    throw out_of_range("Y", "too large");
  }
  return transpose_of(reduced);
}

Matrix FeatureRows::expand(const ArrayView& reduced) const {
  constexpr Index kStrip = 48;  // the columns whose copies stay in cache
  const Index n = root_weights_.size();
  if (reduced.cols > kStrip) {
    Matrix all = uninitialised(data_.n_samples(), reduced.cols);
    parallel_blocks(
        reduced.cols, kStrip, threads_for(32.0 * all.size()), [&](Index first, Index count) {
          all.middleCols(first, count) = expand(reduced.block(0, first, reduced.rows, count));
        });
    return all;
  }
  Matrix weighted = zeros(reduced.cols, n);
  reduced.transposed().copy_to(weighted.data() + n - n_features, n);
  if (removed_) removed_->rotate_rows_back(weighted);
  weighted *= root_weights_.asDiagonal();
  if (!is_reordered_) return transpose_of(weighted);
  Matrix per_sample = zeros(data_.n_samples(), reduced.cols);
  put_rows(transpose_of(weighted), samples_, per_sample);
  return per_sample;
}

bool FeatureRows::summarise_itself(bool, Extent, Moments& moments) const {
  if (!whole_) return false;
  const Index n = data_.n_samples();
  require_memory(4.0 * n * n, "the Gram matrix and its factor", "use fewer rows");
  Matrix gram = zeros(n, n), half(n, n_features);
  moments.is_rounded &= !sparse_ && !whole_->holds_bytes();
  if (sparse_)
    add_sparse_gram(sparse_->x().by_columns(), variances(), gram);
  else
    add_row_gram(*whole_, gram,
                 whole_->holds_bytes() ? Arithmetic::bytes
                 : moments.is_rounded  ? Arithmetic::rounded
                                       : Arithmetic::float64);
  mirror_upper(gram);
  // The reflections spread the rounding of the unreduced matrix over all its rows.
  const double rounding =
      removed_ ? take_columns(gram.diagonal().transpose(), samples_).cwiseProduct(weights_).mean()
               : 0;
  reduce(gram, half);
  moments.products.resize(n_features, n_features);
  reduce(half.transpose(), moments.products);
  moments.n_features = n_features;
  moments.total_weight = moments.n_samples = n_rows;
  moments.origin = moments.offset = moments.summed_squares = Vector::Zero(simd::padded(n_features));
  moments.summed_squares.head(n_features) = moments.products.diagonal().cwiseMax(rounding);
  moments.raw_squares = moments.summed_squares;
  if (!(gram.trace() + moments.summed_squares.sum() < kGreatestSquare)) {
    explain_non_finite();
    throw out_of_range("X", "too large");
  }
  return true;
}

Vector FeatureRows::variances() const {
  return Vector::NullaryExpr(n_rows, [&](Index j) { return variance(j); });
}

}  // namespace ridgekit

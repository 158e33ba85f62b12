#include "batch/lane_sandwich.hpp"

#include "runtime/parallel.hpp"

namespace ridgekit {

using simd::Vec;

LaneSandwich::LaneSandwich(const ErrorRule& rule, Index p, Index k)
    : triangle(p * p),
      pivots(p),
      origin(p + k),
      offset(p + k),
      rule_(rule),
      p_(p),
      k_(k),
      column_(p) {}

// Leaves the centred rows in `loadings_`, and their weighted residuals in `scores_`.
void LaneSandwich::find_scores(const LaneChunk& chunk, const Indices& columns,
                               const LaneVector& coef) {
  const Index p = p_, count = chunk.count;
  const auto centre = [&](Index j, Vec* into) {
    const Vec far = origin[j], near = offset[j], *from = &chunk.rows[1 + j];
    for (Index i = 0, width = chunk.width; i < count; ++i) into[i] = (from[i * width] - far) - near;
  };
  for (Index j = 0; j < p; ++j) centre(j, &loadings_[j * stride_]);
  for (Index c = 0; c < std::ssize(columns); ++c) {
    Vec* const scores = &scores_[c * stride_];
    centre(p + columns[c], scores);
    for (Index j = 0; j < p; ++j) column_[j] = coef[j * k_ + columns[c]];
    subtract_rows(column_.data(), loadings_.data(), stride_, p, count, scores);
    for (Index i = 0; i < count; ++i) scores[i] *= chunk.weights[i];
  }
}

// From the centred rows z to C z, with the intercept's last, and each row's factor.
void LaneSandwich::find_loadings(const LaneChunk& chunk) {
  const Index p = p_, count = chunk.count, stride = stride_;
  Vec *const all = loadings_.data(), *const factors = factors_.data();
  for (Index j = 1; j < p; ++j)
    subtract_rows(&triangle[j * p], all, stride, j, count, all + j * stride);
  std::fill_n(factors, count, inverse_weight);
  for (Index j = p - 1; j >= 0; --j) {
    Vec *const own = all + j * stride, pivot = pivots[j];
    for (Index i = 0; i < count; ++i) {
      const Vec value = own[i];
      own[i] = value * pivot;
      factors[i] = simd::fma(value, own[i], factors[i]);
    }
    subtract_rows(&triangle[j * p + j] + 1, own + stride, stride, p - 1 - j, count, own);
    column_[j] = origin[j] + offset[j];
  }
  std::fill_n(all + p * stride, count, inverse_weight);
  subtract_rows(column_.data(), all, stride, p, count, all + p * stride);
  for (Index i = 0; i < count && rule_.needs_leverages(); ++i) {
    const Vec spare = 1 - chunk.weights[i] * factors[i];
    has_full_leverage_ |= spare < kLeastSpareLeverage;
    factors[i] = rule_.row_factor(spare);
  }
}

void LaneSandwich::add_squares(Index count, Index n_columns) {
  for (Index c = 0; c < n_columns; ++c) {
    Vec* const scores = &scores_[c * stride_];
    for (Index i = 0; i < count && rule_.needs_leverages(); ++i)
      scores[i] *= simd::sqrt(factors_[i]);
    for (Index j = 0; j <= p_; ++j) {
      const Vec* const loadings = &loadings_[j * stride_];
      Vec sum = squares_[c * (p_ + 1) + j];
      for (Index i = 0; i < count; ++i) {
        const Vec influence = loadings[i] * scores[i];
        sum = simd::fma(influence, influence, sum);
      }
      squares_[c * (p_ + 1) + j] = sum;
    }
  }
}

// Bartlett's kernel is a box convolved with itself. So its double sum is the sum of the squares of
// all sums over lags + 1 consecutive rows, divided by lags + 1, at a cost that lags do not change.
void LaneSandwich::add_lagged(Index count, Index n_columns) {
  const Index n_kept = n_kept_;
  for (Index c = 0, place = 0; c < n_columns; ++c) {
    for (Index j = 0; j <= p_; ++j, ++place) {
      const Vec *const loadings = &loadings_[j * stride_], *const scores = &scores_[c * stride_];
      Vec *const history = &history_[place * n_kept], total = totals_[place], sum = squares_[place];
      for (Index i = 0, at = oldest_; i < count; ++i, at = at + 1 == n_kept ? 0 : at + 1) {
        total = simd::fma(loadings[i], scores[i], total);
        const Vec box = total - std::exchange(history[at], total);
        sum = simd::fma(box, box, sum);
      }
      totals_[place] = total;
      squares_[place] = sum;
    }
  }
  oldest_ = (oldest_ + count) % n_kept;
}

// Adds the boxes that reach past the last row.
void LaneSandwich::close_lags(Index n_rows) {
  const double length = double(rule_.lags) + 1, n_covering = std::max(length - n_rows, 0.0);
  for (size_t place = 0; place < squares_.size(); ++place) {
    const Vec total = totals_[place];
    Vec sum = squares_[place] + n_covering * total * total;
    for (Index i = 0; i < n_kept_; ++i) {
      const Vec box = total - history_[place * n_kept_ + (oldest_ + i) % n_kept_];
      sum = simd::fma(box, box, sum);
    }
    squares_[place] = sum / length;
  }
}

void LaneSandwich::find(LaneRows& rows, const Indices& columns, Vec n_samples,
                        LaneResults& results) {
  const Index m = std::ssize(columns), n_rows = rows.n_rows();
  const bool has_lags = rule_.lags > 0;
  has_full_leverage_ = LaneMask{};
  squares_.assign(m * (p_ + 1), Vec{});
  if (has_lags) {
    n_kept_ = std::min(rule_.lags, n_rows - 1) + 1;
    oldest_ = 0;
    totals_ = squares_;
    history_.assign(squares_.size() * n_kept_, Vec{});
  }
  Index n_chunks = 0;
  rows.for_each_chunk([&](const LaneChunk& chunk) {
    if (++n_chunks % 64 == 0) check_interrupt();
    stride_ = chunk.capacity + 1;
    loadings_.resize((p_ + 1) * stride_);
    scores_.resize(k_ * stride_);
    factors_.resize(stride_);
    find_scores(chunk, columns, results.coef);
    find_loadings(chunk);
    has_lags ? add_lagged(chunk.count, m) : add_squares(chunk.count, m);
  });
  if (has_lags) close_lags(n_rows);
  for (Index c = 0; c < m; ++c) {
    const Vec factor = has_full_leverage_ ? simd::splat(kNaN)
                                          : rule_.total_factor(n_samples, results.dof[columns[c]]);
    for (Index j = 0; j <= p_; ++j)
      results.variances[j * k_ + columns[c]] = factor * squares_[c * (p_ + 1) + j];
  }
}

}  // namespace ridgekit

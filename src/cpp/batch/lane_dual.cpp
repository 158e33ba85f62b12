#include "batch/lane_dual.hpp"

namespace ridgekit {
namespace {

using simd::Vec;

// The dual's errors reach the coefficients magnified once more, so its limit is lower.
constexpr double kDualLaneLimit = 3 * kDirectLimit;

// into[c] = the sum over j < length of a[j] rows[c * stride + j], for c < count.
void dot_with_rows(const Vec* a, const Vec* rows, Index stride, Index count, Index length,
                   Vec* into, Lookahead& ahead, Lookahead::Pace pace) {
  constexpr int kMost = 8;
  Lookahead::Cursor cursor = ahead.cursor;
  for (Index first = 0; first < count; first += kMost, rows += kMost * stride) {
    simd::with_constant<kMost>(count - first, [&](auto size) __attribute__((always_inline)) {
      constexpr int kSize = size;
      Vec sums[kSize] = {};
      for (Index j = 0; j < length; ++j) {
        cursor.fetch(pace);
        RIDGEKIT_UNROLL
        for (int c = 0; c < kSize; ++c) sums[c] = simd::fma(a[j], rows[c * stride + j], sums[c]);
      }
      RIDGEKIT_UNROLL
      for (int c = 0; c < kSize; ++c) into[first + c] = sums[c];
    });
  }
  ahead.cursor = cursor;
}

}  // namespace

bool LaneDual::serves(const MemberSolver& members) {
  const Model& model = members.first_model;
  const Semidefinite& prior = model.feature_prior;
  return members.has_separate_targets && !members.errors.is_robust() && prior.is_diagonal() &&
         prior.rank() == prior.size();
}

LaneDual::LaneDual(const MemberSolver& members, Index n_targets)
    : members_(members),
      model_(members, n_targets),
      results_(members, model_),
      mean_(model_.p + n_targets),
      squares_(mean_.size()),
      metric_(model_.p),
      scaled_(model_.p) {}

// Returns the lanes that have met no bad value.
LaneMask LaneDual::centre(LaneChunk& chunk) {
  const Index n = chunk.count, width = chunk.width;
  const Vec* const weights = chunk.weights.data();
  roots_.resize(n);
  total_ = n_samples_ = Vec{};
  for (Index i = 0; i < n; ++i) {
    roots_[i] = simd::sqrt(weights[i]);
    total_ += weights[i];
    n_samples_ = weights[i] > 0 ? n_samples_ + 1 : n_samples_;
  }
  const Vec inverse = total_ > 0 ? 1 / total_ : Vec{};
  Vec everything = total_;
  for (Index j = 0; j + 1 < width; ++j) {
    Vec *const column = &chunk.rows[1 + j], far{}, near{}, squares{};
    if (model_.shared.fit_intercept) {
      // The second pass finds the rounding of the first.
      for (Index i = 0; i < n; ++i) far = simd::fma(weights[i], column[i * width], far);
      far *= inverse;
      for (Index i = 0; i < n; ++i) near = simd::fma(weights[i], column[i * width] - far, near);
      near *= inverse;
    }
    for (Index i = 0; i < n; ++i) {
      const Vec value = column[i * width] = ((column[i * width] - far) - near) * roots_[i];
      squares = simd::fma(value, value, squares);
    }
    mean_[j] = far + near;
    everything += squares_[j] = squares;
    if (const LaneMask is_faint = squares <= kLeastSquare; any_lane(is_faint))
      for (Index i = 0; i < n; ++i) is_safe_ &= ~is_faint | (column[i * width] == 0);
  }
  is_safe_ &= total_ > kLeastSquare;
  return everything < kGreatestSquare;
}

void LaneDual::find_metric(Vec shift) {
  const bool is_identity = model_.shared.feature_prior.is_identity();
  for (Index j = 0; j < model_.p; ++j)
    metric_[j] = is_identity ? simd::splat(1) : shift > 0 ? 1 / model_.diagonal[j] : simd::splat(1);
  is_safe_ &= model_.is_diagonal;
}

void LaneDual::factorise(LaneChunk& chunk, const Indices& columns, Vec shift) {
  const Index n = chunk.count, p = model_.p, k = model_.k, m = std::ssize(columns),
              width = chunk.width;
  Vec centred{}, raw{};
  for (Index j = 0; j < p; ++j) {
    centred = simd::fma(metric_[j], squares_[j], centred);
    raw = simd::fma(metric_[j], squares_[j] + total_ * mean_[j] * mean_[j], raw);
  }
  // The rank rule must see neither the shift nor a difference between rows as rounding.
  const double margin = 8 * rank_threshold(0, p);
  const Vec rounding = margin * margin * raw;
  is_safe_ &= (raw < kGreatestSquare) & ((shift == 0) | (shift > rounding));
  filling_ = model_.shared.fit_intercept ? centred / n_samples_ : Vec{};
  const Vec along_mean = filling_ / total_;
  const Lookahead::Pace pace(double(Lookahead::kLine) * chunk.upcoming.n_lines / (n * p));
  factor_.start(n, m);
  for (Index i = 0; i < n; ++i) {
    const Vec* const z = &chunk.rows[i * width + 1];
    Vec* const own = factor_.row(i);
    for (Index j = 0; j < p; ++j) scaled_[j] = metric_[j] * z[j];
    dot_with_rows(scaled_.data(), z, width, n - i, p, own + i, chunk.upcoming, pace);
    for (Index s = i; s < n; ++s) own[s] = simd::fma(along_mean * roots_[i], roots_[s], own[s]);
    const LaneMask counts = roots_[i] > 0;
    own[i] = counts ? own[i] + shift : simd::splat(1);
    factor_.scales[i] = counts ? own[i] + kDualLaneLimit * rounding : own[i];
    for (Index c = 0; c < m; ++c) {
      Vec left = z[p + columns[c]];
      for (Index j = 0; j < p && model_.has_mean; ++j)
        left = simd::fma(-z[j], model_.mean[j * k + columns[c]], left);
      own[n + c] = left;
    }
  }
  for (Index i = 0; i < n; ++i) {
    const Vec pivot = factor_.reduce(i);
    factor_.pivots[i] = 1 / pivot;
    is_safe_ &= (pivot > kLeastSquare) & (pivot < kGreatestSquare);
  }
  factor_.substitute();
}

void LaneDual::find_coefficients(const LaneChunk& chunk, const Indices& columns) {
  // A prior mean whose terms are larger than this, beside the fit's, cancels too much.
  constexpr double kFarthestMean = 100;
  const Index n = chunk.count, p = model_.p, k = model_.k;
  solutions_.resize(n);
  for (Index c = 0; c < std::ssize(columns); ++c) {
    const Index t = columns[c];
    for (Index i = 0; i < n; ++i) solutions_[i] = -factor_.solution(i, c);
    std::ranges::fill(scaled_, Vec{});
    subtract_rows(solutions_.data(), &chunk.rows[1], chunk.width, n, p, scaled_.data());
    Vec fitted{}, of_fit = squares_[p + t], of_mean{};
    for (Index j = 0; j < p; ++j) {
      Vec coef = metric_[j] * scaled_[j];
      if (model_.has_mean) {
        const Vec prior_mean = model_.mean[j * k + t];
        coef += prior_mean;
        of_mean += squares_[j] * prior_mean * prior_mean;
        of_fit += squares_[j] * coef * coef;
      }
      results_.coef[j * k + t] = coef;
      fitted = simd::fma(mean_[j], coef, fitted);
    }
    results_.coef[p * k + t] = mean_[p + t] - fitted;
    is_safe_ &= (simd::abs(fitted) < kInfinity) & (of_mean <= kFarthestMean * of_fit);
  }
}

// By Woodbury's identity, the variance along x is (x' M x - x' M Z' K^-1 Z M x) / shift.
void LaneDual::note_variances(const LaneChunk& chunk, const Indices& columns, Vec shift) {
  const Index n = chunk.count, p = model_.p, k = model_.k, width = p + 1;
  const bool has_intercept = model_.shared.fit_intercept;
  line_.resize((n + 1) * width);
  Vec* const left = &line_[n * width];
  left[p] = Vec{};
  for (Index j = 0; j < p; ++j) left[p] += (left[j] = metric_[j]) * mean_[j] * mean_[j];
  const Vec of_mean = left[p];
  Vec trace{};
  for (Index i = 0; i < n; ++i) {
    Vec *const own = &line_[i * width], at_mean{};
    for (Index j = 0; j < p; ++j)
      at_mean += (own[j] = metric_[j] * chunk.rows[i * chunk.width + 1 + j]) * mean_[j];
    own[p] = at_mean;
    subtract_rows(factor_.row(i), line_.data(), width, i, width, own);
    for (Index j = 0; j <= p; ++j) left[j] -= own[j] * own[j] * factor_.pivots[i];
    trace += roots_[i] > 0 ? factor_.spreads[i] : Vec{};
  }
  const Vec dof = shift * (has_intercept ? trace - 1 / (filling_ + shift) : trace),
            inverse = 1 / shift;
  is_safe_ &= (shift > 0) & (dof > kLeastResidualShare * shift * trace);
  for (Index j = 0; j <= p; ++j) {
    is_safe_ &= left[j] >= kLeastResidualShare * (j < p ? metric_[j] : of_mean);
    const Vec variance = left[j] * inverse + (j == p && has_intercept ? 1 / total_ : Vec{});
    for (const Index t : columns) results_.variances[j * k + t] = variance;
  }
  for (Index c = 0; c < std::ssize(columns); ++c) {
    Vec rss{};
    for (Index i = 0; i < n; ++i) {
      const Vec residual = shift * factor_.solution(i, c);
      rss = simd::fma(residual, residual, rss);
    }
    results_.rss[columns[c]] = rss;
    results_.total_squares[columns[c]] = squares_[p + columns[c]];
    results_.dof[columns[c]] = dof;
  }
}

unsigned LaneDual::solve(LaneChunk& chunk, const LaneJob& job) {
  const bool has_errors = members_.outputs.coef_std;
  LaneMask is_valid = model_.load(job), is_deficient{};
  is_safe_ = kAllLanes;
  is_valid &= centre(chunk);
  for (const Indices& columns : model_.groups) {
    const Vec shift = model_.shifts[columns[0]];
    find_metric(shift);
    factorise(chunk, columns, shift);
    if (has_errors) factor_.invert();
    is_safe_ &= factor_.is_conditioned(kDualLaneLimit, is_safe_, has_errors);
    find_coefficients(chunk, columns);
    if (has_errors) note_variances(chunk, columns, shift);
    if (job.wants_any(columns)) is_deficient |= shift == 0;
  }
  if (has_errors) results_.find_errors();
  const LaneMask is_short = n_samples_ < double(members_.min_rows);
  return results_.write(job, n_samples_, is_valid & (is_safe_ | is_short), is_deficient);
}

}  // namespace ridgekit

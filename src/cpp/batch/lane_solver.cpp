#include "batch/lane_solver.hpp"

#include <bit>

#include "factor/ladder.hpp"

namespace ridgekit {
namespace {

using simd::kLanes;

// For bounds that lie well above the condition.
constexpr double kLaneLimit = 10 * kDirectLimit;

// into[j] -= the sum over i < count of factors[i] rows[i * stride + j], for j < width.
RIDGEKIT_INLINE void subtract_rows(const simd::Vec* factors, const simd::Vec* rows, Index stride,
                                   Index count, Index width, simd::Vec* into) {
  constexpr int kMost = 8;
  for (Index first = 0; first < width; first += kMost) {
    simd::with_constant<kMost>(width - first, [&](auto size) __attribute__((always_inline)) {
      constexpr int kSize = size;
      simd::Vec sums[kSize];
      RIDGEKIT_UNROLL
      for (int j = 0; j < kSize; ++j) sums[j] = into[first + j];
      for (Index i = 0; i < count; ++i) {
        RIDGEKIT_UNROLL
        for (int j = 0; j < kSize; ++j)
          sums[j] = simd::fma(-factors[i], rows[i * stride + first + j], sums[j]);
      }
      RIDGEKIT_UNROLL
      for (int j = 0; j < kSize; ++j) into[first + j] = sums[j];
    });
  }
}

Model lane_model(const MemberSolver& members) {
  if (!members.model.alpha.step) return members.first_model;
  ModelArguments arguments = members.model[0];
  const Vector one = Vector::Ones(1);
  arguments.alpha = one;
  return {arguments, members.outputs.n_features, members.outputs.n_targets};
}

}  // namespace

bool LaneSolver::serves(const MemberSolver& members) {
  const Model& model = members.first_model;
  const Index p = members.outputs.n_features, k = members.outputs.n_targets;
  const bool is_diagonal = model.has_separate_targets();
  return p <= 64 && k <= 256 && members.model.shares_matrices() &&
         (is_diagonal || !members.model.alpha.step || members.model.alpha.first.cols == 1) &&
         (model.noise.is_diagonal() || !members.outputs.coef_std);
}

LaneSolver::LaneSolver(const MemberSolver& members)
    : layout(members.outputs.n_features, members.outputs.n_targets),
      members_(members),
      model_(lane_model(members)),
      prior_(model_.feature_prior.dense()),
      squared_back_(model_.rotation.back.cwiseAbs2()),
      noise_variances_(model_.noise_variances()) {
  const Index p = layout.p, k = layout.k;
  const Stack& alpha = members.model.alpha;
  groups_ = group_by_shift(alpha.step && alpha.first.cols > 1 ? Vector::LinSpaced(k, 1, k).eval()
                                                              : model_.rotation.shifts);
  for (LaneVector* lanes : {&coef_, &variances_, &prior_mean_, &minus_gradient_})
    lanes->resize((p + 1) * k);
  for (LaneVector* lanes : {&alphas_, &offset_, &scales_, &pivot_, &diagonal_, &column_, &spreads_,
                            &row_, &rss_, &dof_, &noise_})
    lanes->resize(layout.width);
  work_.resize(p * (p + k));
  inverse_.resize(p * p);
  if (model_.prior_mean.size() == 0) return;
  for (Index i = 0; i < p * k; ++i) prior_mean_[i] = simd::splat(model_.prior_mean(i));
  find_pull();
}

void LaneSolver::load(const Stack& stack, std::span<const Index> problems, LaneVector& into) {
  for (Index i = 0; i < stack.first.rows; ++i) {
    ArrayView by_problem = stack.first.middle_rows(i, 1);
    by_problem.row_stride = stack.step;
    by_problem.copy_rows_to(problems, doubles_of(&into[i * by_problem.cols]), 1, kLanes);
  }
}

// Each row times a k x k matrix, or as it is if that is empty. `into` has rows of k, and may be
// `rows`.
void LaneSolver::multiply(const Vec* rows, Index stride, Index n_rows, const Matrix& by,
                          Vec* into) {
  const Index k = layout.k;
  for (Index i = 0; i < n_rows; ++i, rows += stride, into += k) {
    if (by.size() == 0) {
      for (Index t = 0; t < k; ++t) into[t] = rows[t];
      continue;
    }
    std::copy_n(rows, k, row_.begin());
    std::fill_n(into, k, Vec{});
    for (Index s = 0; s < k; ++s)
      for (Index t = 0; t < k; ++t) into[t] = simd::fma(row_[s], simd::splat(by(s, t)), into[t]);
  }
}

// Lambda W0, rotated.
void LaneSolver::find_pull() {
  const Index p = layout.p, k = layout.k;
  const bool is_diagonal = model_.feature_prior.is_diagonal();
  for (Index i = 0; i < p; ++i) {
    for (Index t = 0; t < k; ++t) {
      Vec sum{};
      for (Index j = is_diagonal ? i : 0; j < (is_diagonal ? i + 1 : p); ++j)
        sum += prior_(i, j) * prior_mean_[j * k + t];
      minus_gradient_[i * k + t] = sum;
    }
  }
  multiply(minus_gradient_.data(), k, p, model_.rotation.into, minus_gradient_.data());
}

// Moves the sums from the origin to the mean, and keeps the scales of their rounding.
void LaneSolver::centre(Vec* sums) {
  const Index p = layout.p, width = layout.width, stride = layout.stride;
  Vec* const squares = sums + layout.squares_row() * stride;
  const Vec* const origin = sums + layout.origin_row() * stride;
  const Vec total = sums[0];
  is_safe_ &= (total > kLeastSquare) & (total < kGreatestSquare);
  for (Index j = 1; j <= p; ++j) scales_[j] = sums[j * stride + j];
  for (Index j = p + 1; j < width; ++j) {
    scales_[j] = squares[j];
    // Squares of zero may have underflowed, which their products with the features then show.
    Mask is_zero = squares[j] == 0;
    for (Index i = 1; i <= p; ++i) is_zero &= sums[i * stride + j] == 0;
    is_safe_ &= (squares[j] < kGreatestSquare) & ((squares[j] > kLeastSquare) | is_zero);
  }
  if (!model_.fit_intercept) return;
  // A column that varies only at the level of its rounding must fail the check too.
  const double margin = 8 * rank_threshold(0, p);
  const Vec rounding = kLaneLimit * margin * margin * (1 + squares[0] / 256) * total,
            inverse = 1 / total;
  for (Index j = 1; j < width; ++j) offset_[j] = sums[j] * inverse;
  for (Index i = 1; i <= p; ++i) {
    scales_[i] += rounding * origin[i] * origin[i];
    for (Index j = i; j < width; ++j)
      sums[i * stride + j] = simd::fma(-sums[i], offset_[j], sums[i * stride + j]);
  }
  for (Index j = p + 1; j < width; ++j) {
    squares[j] -= sums[j] * offset_[j];
    // An origin far from the mean, as in a light outlier, has cost the target its digits.
    is_safe_ &= squares[j] * kLaneLimit >= scales_[j];
  }
}

// Factorises A + shift Lambda = L D L' and solves for these columns. It leaves L below the diagonal
// of `work_`, D L' above it and the inverse of D in `pivot_`.
void LaneSolver::eliminate(const Vec* sums, const Indices& columns, Vec shift) {
  const Index p = layout.p, k = layout.k, m = std::ssize(columns), width = p + m;
  const bool is_diagonal = model_.feature_prior.is_diagonal();
  Vec *const work = work_.data(), *const pivot = pivot_.data();
  Mask is_safe = is_safe_;
  for (Index i = 0; i < p; ++i) {
    const Vec* const gram = sums + (i + 1) * layout.stride + 1;
    Vec* const row = work + i * width;
    for (Index j = i; j < p; ++j)
      row[j] =
          is_diagonal && j > i ? gram[j] : simd::fma(shift, simd::splat(prior_(i, j)), gram[j]);
    for (Index c = 0; c < m; ++c)
      row[p + c] = simd::fma(shift, minus_gradient_[i * k + columns[c]], coef_[i * k + columns[c]]);
    for (Index s = 0; s < i; ++s) row[s] = work[s * width + i] * pivot[s];
    subtract_rows(row, work + i, width, i, width - i, row + i);
    pivot[i] = 1 / row[i];
    diagonal_[i] = scales_[1 + i] + shift * prior_(i, i);
    is_safe &= (row[i] > kLeastSquare) & (diagonal_[i] < kGreatestSquare);
  }
  for (Index c = 0; c < m; ++c) {
    Vec* const coef = &coef_[columns[c]];
    for (Index i = p - 1; i >= 0; --i) {
      const Vec* const row = work + i * width;
      Vec value = row[p + c];
      for (Index j = p - 1; j > i; --j) value = simd::fma(-row[j], coef[j * k], value);
      coef[i * k] = value * pivot[i];
    }
  }
  // The inverse only ever adds to a lane's verdict, so its neighbours cannot change its result.
  Mask is_conditioned = bound_condition(width) < kLaneLimit;
  if (members_.outputs.coef_std ||
      simd::sum(is_safe & ~is_conditioned ? simd::splat(1) : Vec{}) > 0)
    is_conditioned |= invert(width) < kLaneLimit;
  is_safe_ = is_safe & is_conditioned;
}

// The inverse of L with minus its absolute values below the diagonal dominates that of L. Any
// positive vector then bounds the largest eigenvalue, and one near the inverse scales does so well.
simd::Vec LaneSolver::bound_condition(Index width) {
  const Index p = layout.p;
  const auto rough_inverse_root = [](Vec value) {
    return std::bit_cast<Vec>(0x5FE6EB50C7B537A9 -
                              (std::bit_cast<Mask>(value) >> 1 & 0x3FFFFFFFFFFFFFFF));
  };
  Vec* const x = column_.data();
  for (Index i = 0; i < p; ++i) {
    Vec value = diagonal_[i] * rough_inverse_root(diagonal_[i]);
    for (Index s = 0; s < i; ++s) value = simd::fma(simd::abs(work_[i * width + s]), x[s], value);
    x[i] = value;
  }
  Vec largest{};
  for (Index i = p - 1; i >= 0; --i) {
    Vec value = x[i];
    for (Index j = p - 1; j > i; --j)
      value = simd::fma(simd::abs(work_[i * width + j]), x[j], value);
    x[i] = value * pivot_[i];
    const Vec ratio = x[i] * diagonal_[i] * rough_inverse_root(diagonal_[i]);
    largest = ratio <= largest ? largest : largest * 0.0 + ratio;  // keeps NaN
  }
  return 1.1 * p * largest;
}

// Leaves the inverse of L in `inverse_` and the diagonal of the whole inverse in `spreads_`.
// Returns p times its scaled trace.
simd::Vec LaneSolver::invert(Index width) {
  constexpr Index kStrip = 8;
  const Index p = layout.p;
  for (Index i = 0; i < p; ++i) {
    Vec* const row = &inverse_[i * p];
    std::fill_n(row, i, Vec{});
    row[i] = simd::splat(1);
    for (Index j = 0; j < i; j += kStrip)
      subtract_rows(&work_[i * width + j], &inverse_[j * p + j], p, i - j, std::min(kStrip, i - j),
                    row + j);
    spreads_[i] = Vec{};
    for (Index j = 0; j <= i; ++j) spreads_[j] = simd::fma(row[j] * pivot_[i], row[j], spreads_[j]);
  }
  Vec trace{};
  for (Index j = 0; j < p; ++j) trace = simd::fma(diagonal_[j], spreads_[j], trace);
  return double(p) * trace;
}

// From what invert() has left: variances for unit noise, and residual degrees of freedom.
void LaneSolver::note_variances(const Vec* sums, const Indices& columns, Vec shift) {
  const Index p = layout.p, k = layout.k;
  const Vec* const origin = sums + layout.origin_row() * layout.stride;
  Vec intercept_variance = 1 / sums[0], share{};
  for (Index i = 0; i < p; ++i) {
    const Vec* const row = &inverse_[i * p];
    Vec along{}, across{};
    for (Index j = 0; j <= i; ++j) {
      along = simd::fma(row[j], origin[1 + j] + offset_[1 + j], along);
      for (Index s = 0; s < j && !model_.feature_prior.is_diagonal(); ++s)
        across += 2 * prior_(s, j) * row[s] * row[j];
    }
    intercept_variance += along * along * pivot_[i];
    share += across * pivot_[i] + prior_(i, i) * spreads_[i];
  }
  for (const Index c : columns) {
    for (Index i = 0; i < p; ++i) variances_[i * k + c] = spreads_[i];
    variances_[p * k + c] = model_.fit_intercept ? intercept_variance : Vec{};
    dof_[c] = sums[layout.squares_row() * layout.stride] - double(p + model_.fit_intercept) +
              shift * share;
    is_safe_ &= dof_[c] > 1e-2;
  }
}

// Turns the variances into standard errors.
void LaneSolver::find_errors(const Vec* sums) {
  const Index p = layout.p, k = layout.k;
  const bool is_given = model_.has_noise(), is_rotated = squared_back_.size() > 0;
  multiply(variances_.data(), k, p + 1, squared_back_, variances_.data());
  for (Index t = 0; t < k; ++t) {
    Vec rss = sums[layout.squares_row() * layout.stride + 1 + p + t], scale = scales_[1 + p + t];
    for (Index i = 0; i < p; ++i) {
      const Vec *const gram = sums + (i + 1) * layout.stride + 1, coef = coef_[i * k + t];
      Vec half = 0.5 * gram[i] * coef - gram[p + t];
      for (Index j = i + 1; j < p; ++j) half = simd::fma(gram[j], coef_[j * k + t], half);
      rss += 2 * coef * half;
      scale += coef * coef * scales_[1 + i];
    }
    is_safe_ &= rss >= kLeastResidualShare * scale;
    noise_[t] = is_given ? simd::splat(noise_variances_[t]) : rss / dof_[t];
    rss_[t] = is_given ? rss / noise_[t] : rss;
    const Vec deviation = is_rotated ? simd::splat(1) : simd::sqrt(noise_[t]);
    for (Index i = 0; i <= p; ++i)
      variances_[i * k + t] = simd::sqrt(variances_[i * k + t]) * deviation;
  }
}

unsigned LaneSolver::solve(LaneVector& lanes, std::span<const Index> problems) {
  const Index p = layout.p, k = layout.k, stride = layout.stride;
  const StackedModel& stacked = members_.model;
  const Outputs& out = members_.outputs;
  Vec* const sums = lanes.data();
  is_safe_ = Vec{} == Vec{};
  if (stacked.alpha.step) load(stacked.alpha, problems, alphas_);
  if (stacked.prior_mean.step) {
    load(stacked.prior_mean, problems, prior_mean_);
    find_pull();
  }
  const Vec counts = sums[layout.squares_row() * stride];
  is_safe_ &= counts >= double(members_.min_rows);
  centre(sums);
  multiply(sums + stride + 1 + p, stride, p, model_.rotation.into, coef_.data());
  for (const Indices& columns : groups_) {
    Vec shift = simd::splat(model_.rotation.shifts[columns[0]]);
    if (stacked.alpha.step) {
      const Vec alpha = alphas_[stacked.alpha.first.cols > 1 ? columns[0] : 0];
      is_safe_ &= alpha >= 0;
      shift *= alpha;
    }
    eliminate(sums, columns, shift);
    if (out.coef_std) note_variances(sums, columns, shift);
  }
  if (model_.rotation.back.size()) multiply(coef_.data(), k, p, model_.rotation.back, coef_.data());
  const Vec* const origin = sums + layout.origin_row() * stride;
  for (Index t = 0; t < k; ++t) {
    Vec near = offset_[1 + p + t], far = origin[1 + p + t];
    for (Index j = 0; j < p; ++j) {
      near = simd::fma(-offset_[1 + j], coef_[j * k + t], near);
      far = simd::fma(-origin[1 + j], coef_[j * k + t], far);
    }
    coef_[p * k + t] = far + near;
    is_safe_ &= simd::abs(far + near) < kInfinity;
  }
  if (out.coef_std) find_errors(sums);

  unsigned failed = 0;
  for (size_t lane = 0; lane < problems.size(); ++lane) failed |= unsigned{!is_safe_[lane]} << lane;
  // What a failed lane writes, the single solver overwrites.
  const auto write = [&](Vec* values, Index n_rows, double* field) {
    for (size_t lane = 0; lane < problems.size(); ++lane) {
      double* const own = field + problems[lane] * n_rows * out.stride;
      const double* const from = doubles_of(values) + lane;
      if (k == out.stride)
        for (Index i = 0; i < n_rows * k; ++i) own[i] = from[i * kLanes];
      else
        for (Index i = 0; i < n_rows; ++i) own[i * out.stride] = from[i * kLanes];
    }
  };
  for (size_t lane = 0; lane < problems.size(); ++lane)
    for (Index t = 0; t < k; ++t)
      out.n_samples[problems[lane] * out.stride + t] = static_cast<Index>(counts[lane]);
  write(coef_.data(), p, out.coef);
  write(&coef_[p * k], 1, out.intercept);
  if (!out.coef_std) return failed;
  write(variances_.data(), p, out.coef_std);
  write(&variances_[p * k], 1, out.intercept_std);
  write(noise_.data(), 1, out.noise_variance);
  write(rss_.data(), 1, out.rss);
  write(dof_.data(), 1, out.residual_dof);
  return failed;
}

}  // namespace ridgekit

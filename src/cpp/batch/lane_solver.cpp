#include "batch/lane_solver.hpp"

#include "linalg/product.hpp"
#include "solve/ladder.hpp"

namespace ridgekit {
namespace {

using simd::kLanes;

// For p times the trace of the scaled inverse, which is above the condition.
constexpr double kLaneLimit = 10 * kDirectLimit;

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
  for (LaneVector* lanes : {&coef_, &variances_, &prior_mean_, &pull_}) lanes->resize((p + 1) * k);
  for (LaneVector* lanes : {&alphas_, &offset_, &scales_, &pivot_, &row_, &rss_, &dof_, &noise_})
    lanes->resize(layout.width);
  work_.resize(p * (p + k));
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
      pull_[i * k + t] = sum;
    }
  }
  multiply(pull_.data(), k, p, model_.rotation.into, pull_.data());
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
    is_safe_ &= (squares[j] < kGreatestSquare) & ((squares[j] > kLeastSquare) | (squares[j] == 0));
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
  for (Index j = p + 1; j < width; ++j) squares[j] -= sums[j] * offset_[j];
}

// Gauss-Jordan elimination of the upper triangle of [A + shift Lambda, right sides], which leaves
// minus the inverse beside the solutions.
void LaneSolver::sweep(const Vec* sums, const Indices& columns, Vec shift) {
  const Index p = layout.p, k = layout.k, m = std::ssize(columns), width = p + m;
  Vec *const work = work_.data(), *const pivot = pivot_.data();
  for (Index i = 0; i < p; ++i) {
    const Vec* const gram = sums + (i + 1) * layout.stride + 1;
    for (Index j = i; j < p; ++j)
      work[i * width + j] = simd::fma(shift, simd::splat(prior_(i, j)), gram[j]);
    for (Index c = 0; c < m; ++c)
      work[i * width + p + c] =
          simd::fma(shift, pull_[i * k + columns[c]], coef_[i * k + columns[c]]);
  }
  Mask is_safe = is_safe_;
  for (Index s = 0; s < p; ++s) {
    for (Index j = 0; j < s; ++j) pivot[j] = work[j * width + s];
    for (Index j = s; j < width; ++j) pivot[j] = work[s * width + j];
    is_safe &= pivot[s] > kLeastSquare;
    const Vec inverse = 1 / pivot[s];
    for (Index i = 0; i < p; ++i) {
      if (i == s) continue;
      Vec* const row = work + i * width;
      const Vec factor = pivot[i] * inverse;
      for (Index j = i; j < width; ++j) row[j] = simd::fma(-factor, pivot[j], row[j]);
      if (i < s) row[s] = factor;
    }
    for (Index j = s + 1; j < width; ++j) work[s * width + j] = pivot[j] * inverse;
    work[s * width + s] = -inverse;
  }
  Vec trace{};
  for (Index i = 0; i < p; ++i) {
    const Vec scale = scales_[1 + i] + shift * prior_(i, i);
    is_safe &= scale < kGreatestSquare;
    trace -= scale * work[i * width + i];
    for (Index c = 0; c < m; ++c) coef_[i * k + columns[c]] = work[i * width + p + c];
  }
  is_safe_ = is_safe & (trace < kLaneLimit / p);
}

// From the inverse that sweep() has left: variances for unit noise, and residual degrees of
// freedom.
void LaneSolver::note_variances(const Vec* sums, const Indices& columns, Vec shift) {
  const Index p = layout.p, k = layout.k, width = p + std::ssize(columns);
  const Vec* const origin = sums + layout.origin_row() * layout.stride;
  for (Index j = 0; j < p; ++j) pivot_[j] = origin[1 + j] + offset_[1 + j];
  Vec level = 1 / sums[0], share{};
  for (Index i = 0; i < p; ++i) {
    for (Index j = i; j < p; ++j) {
      const Vec entry = (i == j ? -1 : -2) * work_[i * width + j];
      level += entry * pivot_[i] * pivot_[j];
      share += entry * prior_(i, j);
    }
  }
  for (const Index c : columns) {
    for (Index i = 0; i < p; ++i) variances_[i * k + c] = -work_[i * width + i];
    variances_[p * k + c] = model_.fit_intercept ? level : Vec{};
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
    for (Index i = 0; i <= p; ++i)
      variances_[i * k + t] =
          simd::sqrt(variances_[i * k + t] * (is_rotated ? simd::splat(1) : noise_[t]));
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
  centre(sums);
  multiply(sums + stride + 1 + p, stride, p, model_.rotation.into, coef_.data());
  for (const Indices& columns : groups_) {
    Vec shift = simd::splat(model_.rotation.shifts[columns[0]]);
    if (stacked.alpha.step) {
      const Vec alpha = alphas_[stacked.alpha.first.cols > 1 ? columns[0] : 0];
      is_safe_ &= alpha >= 0;
      shift *= alpha;
    }
    sweep(sums, columns, shift);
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

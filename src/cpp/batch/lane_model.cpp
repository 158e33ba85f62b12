#include "batch/lane_model.hpp"

#include "factor/ladder.hpp"

namespace ridgekit {
namespace {

using simd::kLanes;
using simd::Vec;

Model with_unit_alpha(const MemberSolver& members) {
  if (!members.model.alpha.step) return members.first_model;
  ModelArguments arguments = members.model[0];
  const Vector one = Vector::Ones(1);
  arguments.alpha = one;
  return {arguments, members.outputs.n_features, members.outputs.n_targets};
}

// The same block of each problem's array, row by row.
void load_block(ArrayView block, Index step, std::span<const Index> problems, Vec* into) {
  if (block.rows > 1 && block.row_stride == block.cols * block.col_stride)
    block.cols *= std::exchange(block.rows, 1);
  for (Index i = 0; i < block.rows; ++i) {
    ArrayView by_problem = block.middle_rows(i, 1);
    by_problem.row_stride = step;
    by_problem.copy_rows_to(problems, doubles_of(into + i * block.cols), 1, kLanes);
  }
}

LaneMask is_finite_and_not_negative(Vec value) { return (value >= 0) & (value < kInfinity); }

}  // namespace

bool LaneModel::serves(const MemberSolver& members) {
  const StackedModel& stacked = members.model;
  if (members.has_separate_targets) return true;
  return !stacked.noise.step && !stacked.prior_target_precision.step &&
         (!stacked.alpha.step || stacked.alpha.first.cols == 1) &&
         (members.first_model.noise.is_diagonal() || !members.outputs.coef_std);
}

Index LaneModel::block_size(const MemberSolver& members, Index wanted) {
  const Index k = members.outputs.n_targets, most = std::max(wanted, members.outputs.n_features);
  return members.has_separate_targets ? even_step(k, most) : k;
}

LaneModel::LaneModel(const MemberSolver& members, Index n_targets)
    : p(members.outputs.n_features),
      k(n_targets),
      shared(with_unit_alpha(members)),
      has_diagonal_prior(shared.feature_prior.is_diagonal() && !members.model.prior_precision.step),
      has_mean(shared.prior_mean.size() > 0),
      shifts(k),
      noise_variances(k),
      mean(has_mean ? p * k : 0),
      is_diagonal(has_diagonal_prior ? kAllLanes : LaneMask{}),
      stacked_(members.model),
      shared_prior_(has_diagonal_prior ? Matrix() : shared.feature_prior.dense()),
      shared_variances_(shared.noise_variances()),
      own_prior_(stacked_.prior_precision.step ? p * p : 0),
      alphas_(k),
      ties_(k) {
  diagonal.resize(p);
  for (Index i = 0; i < p; ++i) diagonal[i] = simd::splat(shared.feature_prior.diagonal(i));
}

void LaneModel::select(Index first) {
  first_target_ = first;
  const bool shifts_vary = stacked_.noise.step || stacked_.prior_target_precision.step ||
                           (stacked_.alpha.step && stacked_.alpha.first.cols > 1);
  if (groups.empty() || (k > 1 && !shifts_vary))
    groups = group_by_shift(shifts_vary ? Vector(Vector::LinSpaced(k, 1, k))
                                        : Vector(shared.rotation.shifts.segment(first, k)));
  for (Index t = 0; t < k; ++t) {
    shifts[t] = simd::splat(shared.rotation.shifts[first + t]);
    noise_variances[t] = simd::splat(shared_variances_[first + t]);
    for (Index i = 0; has_mean && i < p; ++i)
      mean[i * k + t] = simd::splat(shared.prior_mean(i, first + t));
  }
  has_new_mean = has_mean;
}

// Of G or H for the job's targets, or ones.
void LaneModel::load_diagonal(const Stack& stack, const LaneJob& job, LaneVector& into) const {
  ArrayView line = stack.first;
  if (line.empty()) return std::fill(into.begin(), into.end(), simd::splat(1));
  if (line.rows > 1) line.col_stride += line.row_stride;
  load_block(line.block(0, job.first_target, 1, k), stack.step, job.problems, into.data());
}

LaneMask LaneModel::load_shifts(const LaneJob& job) {
  const Stack& alpha = stacked_.alpha;
  const bool is_per_target = alpha.first.cols > 1;
  load_block(is_per_target ? alpha.first.block(0, job.first_target, 1, k) : alpha.first, alpha.step,
             job.problems, alphas_.data());
  const bool has_own_matrices = stacked_.noise.step || stacked_.prior_target_precision.step;
  LaneMask is_valid = kAllLanes;
  if (has_own_matrices) {
    load_diagonal(stacked_.noise, job, noise_variances);
    load_diagonal(stacked_.prior_target_precision, job, ties_);
  }
  for (Index t = 0; t < k; ++t) {
    const Vec own = alphas_[is_per_target ? t : 0];
    is_valid &= is_finite_and_not_negative(own);
    if (!has_own_matrices) {
      shifts[t] = own * shared.rotation.shifts[job.first_target + t];
      continue;
    }
    Vec& variance = noise_variances[t];
    if (!stacked_.noise_is_covariance) variance = 1 / variance;
    is_valid &= (variance > 0) & (variance < kInfinity) & is_finite_and_not_negative(ties_[t]);
    shifts[t] = own * ties_[t] * variance;
  }
  return is_valid;
}

// A matrix is semi-definite, up to its rounding, if a slightly larger diagonal makes it definite.
LaneMask LaneModel::load_prior(const LaneJob& job) {
  // Far within what the single solver forgives.
  constexpr double kAsymmetry = 1e-7;
  const double slack = 1 + 16 * kEpsilon * p;
  const Stack& stack = stacked_.prior_precision;
  load_block(stack.first, stack.step, job.problems, own_prior_.data());
  LaneMask is_valid = is_diagonal = kAllLanes;
  for (Index i = 0; i < p; ++i) diagonal[i] = own_prior_[i * p + i];
  check_.start(p, 0);
  for (Index i = 0; i < p; ++i) {
    Vec* const row = check_.row(i);
    for (Index j = i + 1; j < p; ++j) {
      Vec &upper = own_prior_[i * p + j], &lower = own_prior_[j * p + i];
      const Vec gap = lower - upper, size = diagonal[i] * diagonal[j];
      row[j] = upper = lower = upper + gap / 2;
      is_valid &= (gap * gap <= kAsymmetry * kAsymmetry * size) & ((size > 0) | (upper == 0));
      is_diagonal &= upper == 0;
    }
    row[i] = diagonal[i] == 0 ? simd::splat(1) : slack * diagonal[i];
  }
  for (Index i = 0; i < p; ++i) {
    const Vec pivot = check_.reduce(i);
    check_.pivots[i] = 1 / pivot;
    is_valid &= (pivot > 0) & (pivot < kInfinity);
  }
  return is_valid;
}

LaneMask LaneModel::load_own(const LaneJob& job) {
  LaneMask is_valid = kAllLanes;
  if (stacked_.alpha.step || stacked_.noise.step || stacked_.prior_target_precision.step)
    is_valid = load_shifts(job);
  if (stacked_.prior_precision.step) {
    is_valid &= load_prior(job);
    has_new_mean = has_mean;
  }
  if (const Stack& stack = stacked_.prior_mean; stack.step) {
    load_block(stack.first.block(0, job.first_target, p, k), stack.step, job.problems, mean.data());
    for (const Vec value : mean) is_valid &= simd::abs(value) < kInfinity;
    has_new_mean = true;
  }
  return is_valid;
}

}  // namespace ridgekit

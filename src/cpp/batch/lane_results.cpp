#include "batch/lane_results.hpp"

namespace ridgekit {

using simd::kLanes;
using simd::Vec;

LaneResults::LaneResults(const MemberSolver& members, const LaneModel& model)
    : coef((model.p + 1) * model.k),
      members_(members),
      model_(model),
      squared_back_(model.shared.rotation.back.cwiseAbs2()) {
  if (!members.outputs.coef_std) return;
  variances.resize(coef.size());
  for (LaneVector* lanes : {&rss, &total_squares, &dof, &noise_, &r_squared_, &row_})
    lanes->resize(model.k);
}

void LaneResults::find_errors() {
  const Index p = model_.p, k = model_.k;
  const bool is_given = model_.shared.has_noise(), is_robust = members_.errors.is_robust();
  const Vec unknown = simd::splat(kNaN);
  multiply_rows(variances.data(), p + 1, squared_back_, row_.data());
  for (Index t = 0; t < k; ++t) {
    r_squared_[t] = total_squares[t] > 0 ? 1 - rss[t] / total_squares[t] : unknown;
    noise_[t] = is_given ? model_.noise_variances[t] : dof[t] > 0 ? rss[t] / dof[t] : unknown;
    if (is_given) rss[t] /= noise_[t];
    const Vec deviation = is_robust             ? (dof[t] > 0 ? simd::splat(1) : unknown)
                          : model_.is_rotated() ? simd::splat(1)
                                                : simd::sqrt(noise_[t]);
    for (Index i = 0; i <= p; ++i) {
      Vec& value = variances[i * k + t];
      value = value == kInfinity ? value : simd::sqrt(value) * deviation;
    }
  }
}

void LaneResults::write(const LaneJob& job, const Vec* values, Index n_rows, double* field) const {
  const Index k = model_.k, stride = members_.outputs.stride, n_lanes = std::ssize(job.problems),
              size = n_rows * stride;
  const Index* const problems = job.problems.data();
  // Without other targets between them, all the rows are one run.
  const Index length = k == stride ? size : k, n_runs = k == stride ? 1 : n_rows;
  field += job.first_target;
  for (Index run = 0; run < n_runs; ++run, values += length, field += stride) {
    Index i = 0;
    for (; i + kLanes / 2 < length; i += kLanes) {
      const Index count = std::min<Index>(kLanes, length - i);
      Vec by_lane[kLanes];
      transpose_into(by_lane,
                     [&](Index j) -> const Vec& { return values[i + (j < count ? j : 0)]; });
      for (Index lane = 0; lane < n_lanes; ++lane)
        simd::store_first(field + problems[lane] * size + i, by_lane[lane], count);
    }
    for (; i < length; ++i)
      for (Index lane = 0; lane < n_lanes; ++lane)
        field[problems[lane] * size + i] = doubles_of(values + i)[lane];
  }
}

unsigned LaneResults::write(const LaneJob& job, Vec n_samples, LaneMask is_safe,
                            LaneMask is_deficient) {
  constexpr Index kMostFetchedValues = 16, kValuesPerLine = Lookahead::kLine / sizeof(double);
  const Outputs& out = members_.outputs;
  const Index p = model_.p, k = model_.k, n_lanes = std::ssize(job.problems);
  const unsigned used = (1u << n_lanes) - 1;
  const LaneMask is_short = n_samples < double(members_.min_rows);
  const bool any_short = bits_of(is_short) & used;
  if (any_short && !model_.shared.fit_intercept) std::fill_n(&coef[p * k], k, Vec{});
  if (any_short)
    for (LaneVector* lanes : {&coef, &variances, &rss, &dof, &noise_, &r_squared_})
      for (Vec& value : *lanes) value = is_short ? simd::splat(kNaN) : value;
  const unsigned deficient = bits_of(is_deficient & is_safe & ~is_short) & used;
  for (Index lane = 0; deficient >> lane; ++lane)
    if (deficient >> lane & 1) out.is_rank_deficient[job.problems[lane]] = true;
  const LaneMask counts = __builtin_convertvector(n_samples, LaneMask);
  const Index step = out.shares_counts ? 1 : out.stride;
  for (Index t = 0; t < (out.shares_counts ? 1 : k); ++t) {
    Index* const first = &out.count(0, job.first_target + t);
    for (Index lane = 0; lane < n_lanes; ++lane) first[job.problems[lane] * step] = counts[lane];
  }
  write(job, coef.data(), p, out.coef);
  // In a stack the next results follow these, and a store that misses holds up all later ones.
  const Index next = job.problems.back() + 1, size = p * out.stride;
  for (Index at = 0; at <= kLanes * std::min(size, kMostFetchedValues); at += kValuesPerLine)
    __builtin_prefetch(out.coef + next * size + at, 1);
  __builtin_prefetch(out.n_samples + (next + kLanes) * step, 1);
  if (model_.shared.fit_intercept || any_short) write(job, &coef[p * k], 1, out.intercept);
  if (out.coef_std) {
    write(job, variances.data(), p, out.coef_std);
    write(job, &variances[p * k], 1, out.intercept_std);
    write(job, noise_.data(), 1, out.noise_variance);
    write(job, rss.data(), 1, out.rss);
    write(job, dof.data(), 1, out.residual_dof);
    write(job, r_squared_.data(), 1, out.r_squared);
  }
  return bits_of(~is_safe) & used;
}

}  // namespace ridgekit

#include "batch/narrow_windows.hpp"

#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

using simd::kLanes;
using simd::Vec;

// With more, a row of sums fills enough of a vector.
constexpr int kMostNarrowColumns = 5;
// Backward sums are kept for this many rows at a time, so that they stay in the cache.
constexpr Index kNarrowRun = 512;

constexpr int kStretches = kLanes + 1;

// The number of rows, their weight, their sums, and the upper part of their products.
template <int Columns>
constexpr int kNarrowSums = 2 + Columns * (Columns + 3) / 2;

template <int Columns>
RIDGEKIT_INLINE void add_narrow_row(const double* row, Vec weight, const Vec* origin, Vec* sums) {
  Vec gaps[Columns];
  RIDGEKIT_UNROLL
  for (int j = 0; j < Columns; ++j) gaps[j] = simd::load(row + j * kStretches) - origin[j];
  sums[0] = weight > 0 ? sums[0] + 1 : sums[0];
  sums[1] += weight;
  int at = 2 + Columns;
  RIDGEKIT_UNROLL
  for (int i = 0; i < Columns; ++i) {
    const Vec weighted = weight * gaps[i];
    sums[2 + i] += weighted;
    RIDGEKIT_UNROLL
    for (int j = i; j < Columns; ++j, ++at) sums[at] = simd::fma(weighted, gaps[j], sums[at]);
  }
}

}  // namespace

bool NarrowWindows::serves(const Series& series, const MemberSolver& members) {
  const Index length = series.fixed_length();
  return members.outputs.n_features + members.outputs.n_targets <= kMostNarrowColumns &&
         length > 1 && series.size() >= kLanes * length && !series.forgets() &&
         !members.errors.is_robust();
}

NarrowWindows::NarrowWindows(SeriesRows& rows, const MemberSolver& members, Index length)
    : rows_(rows),
      length_(length),
      centre_(members.model.fit_intercept),
      solver_(members, members.outputs.n_targets),
      sums_(solver_.layout.size()) {}

template <int Columns>
void NarrowWindows::read(std::span<const Window> windows) {
  constexpr Index kStride = (Columns + 2) * kStretches;
  const Index length = length_, first = windows[0].end - 1;
  table_.resize(length * kStride);
  for (Index stretch = 0; stretch < kStretches; ++stretch) {
    const Index start = first + (stretch - 1) * length,
                begin = stretch ? 0 : windows[0].begin - start,
                end = std::min(length, first + std::ssize(windows) - start);
    double* into = &table_[stretch];
    for (Index i = 0; i < length; ++i, into += kStride) {
      if (i < begin || i >= end) [[unlikely]] {
        for (int j = 0; j < Columns + 2; ++j) into[j * kStretches] = 0;
        continue;
      }
      const SeriesRows::Row row = rows_[start + i];
      RIDGEKIT_UNROLL
      for (int j = 0; j < Columns; ++j) into[j * kStretches] = row.values[j];
      into[Columns * kStretches] = row.weight;
      into[(Columns + 1) * kStretches] = stretch && windows[start + i - first].begin == start + i;
    }
  }
}

template <int Columns>
void NarrowWindows::slide(std::span<const Window> windows) {
  constexpr int kSums = kNarrowSums<Columns>, kStride = (Columns + 2) * kStretches,
                kWeight = Columns * kStretches, kStarts = kWeight + kStretches;
  const SumsLayout& layout = solver_.layout;
  const Index length = length_, p = layout.p, stride = layout.stride;
  read<Columns>(windows);
  stack_.resize(std::min(length, kNarrowRun) * kSums);
  checkpoints_.resize(ceil_div(length, kNarrowRun) * (kSums + 1));
  Vec origin[Columns] = {}, running[kSums] = {};
  const auto set_origin = [&](const double* row, LaneMask where) __attribute__((always_inline)) {
    RIDGEKIT_UNROLL
    for (int j = 0; j < Columns; ++j)
      if (centre_) origin[j] = where ? simd::load(row + j * kStretches) : origin[j];
  };
  const double* const pivot = &table_[1];
  set_origin(pivot, kAllLanes);
  // A checkpoint has the backward sums at the end of a run, and then whether a group has started.
  Vec* const last = &checkpoints_[checkpoints_.size() - kSums - 1];
  std::fill_n(last, kSums, Vec{});
  last[kSums] = simd::load(pivot + kStarts);
  LaneMask lacks_origin = simd::load(pivot + kWeight) == 0, is_cut{};
  const auto fill_stack = [&](Index run) __attribute__((noinline)) {
    Vec *const checkpoint = &checkpoints_[run * (kSums + 1)], later[kSums];
    RIDGEKIT_UNROLL
    for (int s = 0; s < kSums; ++s) later[s] = checkpoint[s];
    Vec starts = checkpoint[kSums];
    for (Index i = std::min(length - run * kNarrowRun, kNarrowRun) - 1; i >= 0; --i) {
      RIDGEKIT_UNROLL
      for (int s = 0; s < kSums; ++s) stack_[i * kSums + s] = later[s];
      const double* const row = &table_[(run * kNarrowRun + i) * kStride];
      const Vec weight = starts != 0 ? Vec{} : simd::load(row + kWeight);
      set_origin(row, lacks_origin & (weight > 0));
      lacks_origin &= weight == 0;
      add_narrow_row<Columns>(row, weight, origin, later);
      starts += simd::load(row + kStarts);
    }
    if (run == 0) return;
    RIDGEKIT_UNROLL
    for (int s = 0; s < kSums; ++s) checkpoint[s - kSums - 1] = later[s];
    checkpoint[-1] = starts;
  };
  for (Index run = (length - 1) / kNarrowRun; run >= 0; --run) fill_stack(run);
  for (Index i = 0; i < std::min(length, std::ssize(windows)); ++i) {
    if (i > 0 && i % kNarrowRun == 0) {
      check_interrupt();
      fill_stack(i / kNarrowRun);
    }
    const double* const row = pivot + i * kStride;
    const Vec weight = simd::load(row + kWeight);
    const LaneMask starts = simd::load(row + kStarts) != 0;
    is_cut |= starts;
    Vec whole[kSums];
    RIDGEKIT_UNROLL
    for (int s = 0; s < kSums; ++s) {
      running[s] = starts ? Vec{} : running[s];
      whole[s] = is_cut ? Vec{} : stack_[i % kNarrowRun * kSums + s];
    }
    set_origin(row, running[0] + whole[0] == 0);
    add_narrow_row<Columns>(row, weight, origin, running);
    RIDGEKIT_UNROLL
    for (int s = 0; s < kSums; ++s) whole[s] += running[s];

    Vec *const sums = sums_.data(), *const squares = sums + layout.squares_row() * stride;
    squares[0] = whole[0];
    sums[0] = whole[1];
    int at = 2 + Columns;
    RIDGEKIT_UNROLL
    for (int r = 0; r < Columns; ++r) {
      sums[1 + r] = whole[2 + r];
      sums[layout.origin_row() * stride + 1 + r] = origin[r];
      squares[1 + r] = whole[at];
      RIDGEKIT_UNROLL
      for (int j = r; j < Columns; ++j, ++at)
        if (r < p) sums[(1 + r) * stride + 1 + j] = whole[at];
    }
    Index problems[kLanes];
    size_t n_lanes = 0;
    for (size_t w = i; w < windows.size(); w += length) problems[n_lanes++] = windows[w].problem;
    const unsigned bits = solver_.solve({sums, whole[0]}, {{problems, n_lanes}});
    // Neighbouring windows are alike, so if the first of every lane fails, the others are not
    // tried.
    if (i == 0 && n_lanes == kLanes && bits == (1u << kLanes) - 1) {
      failed_.insert(failed_.end(), windows.begin(), windows.end());
      return;
    }
    for (Index lane = 0; bits >> lane; ++lane)
      if (bits >> lane & 1) failed_.push_back(windows[lane * length + i]);
  }
}

std::span<const Window> NarrowWindows::solve(std::span<const Window> windows) {
  failed_.clear();
  for (size_t first = 0, step = kLanes * length_; first < windows.size(); first += step) {
    const auto part = windows.subspan(first, std::min(step, windows.size() - first));
    simd::with_constant<kMostNarrowColumns - 1>(solver_.layout.width - 2,
                                                [&](auto more) { slide<1 + more>(part); });
  }
  if (!std::ranges::is_sorted(failed_, {}, &Window::end))
    std::ranges::sort(failed_, {}, &Window::end);
  return failed_;
}

}  // namespace ridgekit

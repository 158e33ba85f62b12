// Solves one small problem in each SIMD lane, without allocating.
#pragma once

#include "batch/lane_sums.hpp"
#include "batch/members.hpp"

namespace ridgekit {

class LaneSolver {
 public:
  // Whether lanes serve this model at all.
  static bool serves(const MemberSolver& members);

  // `members` must outlive this.
  explicit LaneSolver(const MemberSolver& members);

  // Lane i holds problems[i], and `sums` is overwritten. Writes the results that the normal
  // equations give accurately, and returns a bit for each of the other lanes.
  unsigned solve(LaneVector& sums, std::span<const Index> problems);

  const SumsLayout layout;

 private:
  using Vec = simd::Vec;
  using Mask = decltype(Vec{} < Vec{});

  void load(const Stack& stack, std::span<const Index> problems, LaneVector& into);
  void find_pull();
  void centre(Vec* sums);
  void multiply(const Vec* rows, Index stride, Index n_rows, const Matrix& by, Vec* into);
  void eliminate(const Vec* sums, const Indices& columns, Vec shift);
  Vec bound_condition(Index width);
  Vec invert(Index width);
  void note_variances(const Vec* sums, const Indices& columns, Vec shift);
  void find_errors(const Vec* sums);

  const MemberSolver& members_;
  const Model model_;  // with alpha 1 if each problem has its own
  const Matrix prior_, squared_back_;
  const Vector noise_variances_;
  std::vector<Indices> groups_;  // of columns that share a shift
  Mask is_safe_{};
  // These have a row for each feature and then one for the intercept, and a column for each target.
  LaneVector coef_, variances_;
  LaneVector alphas_, prior_mean_, minus_gradient_, offset_, scales_, work_, inverse_, pivot_,
      diagonal_, column_, spreads_, row_, rss_, dof_, noise_;
};

}  // namespace ridgekit

// What the problems of one call share: how each gets its model, and where its results go.
#pragma once

#include "data/data.hpp"
#include "inference/error_kind.hpp"
#include "inference/posterior.hpp"
#include "model/model.hpp"

namespace ridgekit {

// An array for each problem. A step of zero shares one.
struct Stack {
  ArrayView first;
  Index step = 0;  // in bytes

  ArrayView operator[](Index i) const {
    ArrayView view = first;
    view.data += i * step;
    return view;
  }
};

// G and H are diagonal in every problem only if they are shared, or come as one row.
struct StackedModel {
  Stack alpha, noise, prior_mean, prior_precision, prior_target_precision;
  bool noise_is_covariance, fit_intercept;

  ModelArguments operator[](Index i) const;
  bool shares_matrices() const {
    return !noise.step && !prior_precision.step && !prior_target_precision.step;
  }
  bool is_shared() const { return shares_matrices() && !alpha.step && !prior_mean.step; }
  // For some of the targets alone, where G and H are diagonal.
  StackedModel for_targets(Index first, Index count) const;
};

// The caller's arrays, C-contiguous, with an axis of `stride` targets last. Those from `coef_std`
// on are null unless standard errors are wanted.
struct Outputs {
  Index n_features, n_targets, stride;
  bool* is_rank_deficient;  // one for each problem; starts as false
  Index* n_samples;
  bool shares_counts;  // then `n_samples` has one for each problem
  // The intercept starts as zero. Its memory costs nothing for as long as it stays so.
  double *coef, *intercept;
  double *coef_std{}, *intercept_std{}, *noise_variance{}, *rss{}, *residual_dof{}, *r_squared{};

  Outputs for_targets(Index first, Index size) const;
  Index& count(Index problem, Index target) const {
    return n_samples[shares_counts ? problem : problem * stride + target];
  }
  // `counts` has the usable rows of each target, or one count for all.
  void put_counts(Index problem, std::span<const Index> counts) const;
  void put_no_data(Index problem, std::span<const Index> counts) const;
  // A fit with more columns than there are targets also holds the problems that follow.
  void put(Index problem, const Solution& solution) const;
  void put(Index problem, const Posterior& posterior) const;
  // The same with other standard errors.
  void put(Index problem, const Posterior& posterior, ConstMatrixRef of_coef,
           ConstMatrixRef of_intercept) const;
};

// The single solver, for members that the lanes do not serve. Safe from several threads.
class MemberSolver {
 public:
  // Throws BadInput for a fault in the first problem's model.
  MemberSolver(const StackedModel& model, const Outputs& outputs, Index min_periods,
               bool has_row_noise, const ErrorRule& errors = {});

  MemberSolver for_targets(Index first, Index count) const;

  // Neither splits its sums by the number of threads. Errors name the problem.
  void solve(Index problem, const Data& data) const;
  void solve(Index problem, Summary summary) const;
  // For weights that have these decays in them. `min_periods` stands for `min_rows`.
  void solve_faded(Index problem, const Data& data, const Vector& decays, Index min_periods) const;
  // All the problems, as the targets of one.
  void solve_side_by_side(const Data& data, const Model& whole) const;

  // Whether a member of this many rows is worth all the threads, and so must not run in a task.
  bool is_large(Index n_rows) const;

  const StackedModel model;
  const Outputs outputs;
  const Index min_rows;  // a target with fewer usable rows gets NaN
  const ErrorRule errors;
  const Model first_model;
  const bool has_separate_targets;  // in every problem

 private:
  void solve_by(Index problem, const Data& data, FunctionRef<void(const Model&)> use) const;
  void fit(Index problem, const Data& data, const Model& own) const;
  void with_model(Index problem, FunctionRef<void(const Model&)> use) const;
};

}  // namespace ridgekit

// What the problems of one call share: how each gets its model, and where its results go.
#pragma once

#include "data/data.hpp"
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

struct StackedModel {
  Stack alpha, noise, prior_mean, prior_precision, prior_target_precision;
  bool noise_is_covariance, fit_intercept;

  ModelArguments operator[](Index i) const;
  bool shares_matrices() const {
    return !noise.step && !prior_precision.step && !prior_target_precision.step;
  }
  bool is_shared() const { return shares_matrices() && !alpha.step && !prior_mean.step; }
  // For one target alone, where G and H are diagonal.
  StackedModel for_target(Index t) const;
};

// The caller's arrays, C-contiguous, with an axis of `stride` targets last. Those from `coef_std`
// on are null unless standard errors are wanted.
struct Outputs {
  Index n_features, n_targets, stride;
  bool* is_rank_deficient;  // one for each problem; starts as false
  Index* n_samples;
  double *coef, *intercept, *coef_std, *intercept_std, *noise_variance, *rss, *residual_dof;

  Outputs for_target(Index t) const;
  // `counts` has the usable rows of each target, or one count for all.
  void put_counts(Index problem, std::span<const Index> counts) const;
  void put_no_data(Index problem, std::span<const Index> counts) const;
  void put(Index problem, const Solution& solution) const;
  void put(Index problem, const Posterior& posterior) const;
};

// The single solver, for members that the lanes do not serve. Safe from several threads.
class MemberSolver {
 public:
  // Throws BadInput for a fault in the first problem's model.
  MemberSolver(const StackedModel& model, const Outputs& outputs, Index min_periods,
               bool has_row_noise);

  // Neither splits its sums by the number of threads. Errors name the problem.
  void solve(Index problem, const Data& data) const;
  void solve(Index problem, Summary summary) const;

  // Whether a member of this many rows is worth all the threads, and so must not run in a task.
  bool is_large(Index n_rows) const;

  const StackedModel model;
  const Outputs outputs;
  const Index min_rows;  // a target with fewer usable rows gets NaN
  const Model first_model;

 private:
  void with_model(Index problem, FunctionRef<void(const Model&)> use) const;
};

}  // namespace ridgekit

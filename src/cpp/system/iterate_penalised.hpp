// The quick iteration, for shifts that bound the least eigenvalue by themselves.
#pragma once

#include "system/shifted_gradients.hpp"
#include "system/sparse_system.hpp"

namespace ridgekit {

// In the dual if X is wide, with its heaviest columns in the preconditioner; else in the primal.
class PenalisedIteration {
 public:
  static constexpr Index kMostColumns = kMostRowVectors * simd::kLanes;

  // For problems with these shifts. `system` must outlive this.
  PenalisedIteration(const SparseSystem& system, const Vector& shifts);
  PenalisedIteration(const PenalisedIteration&) = delete;

  bool serves(double shift) const;
  // The problem's shifts rise. Each product takes one of `steps_left`.
  Iterate solve(const SparseProblem& problem, Index& steps_left);

 private:
  void prepare_dual(const Vector& spreads, const Vector& shifts);
  Iterate in_primal(const SparseProblem& problem, Index& steps_left) const;
  Iterate in_dual(const SparseProblem& problem, Index& steps_left) const;

  const SparseSystem& system_;
  bool is_dual_ = false;
  Vector variances_;  // of the features, in the dual
  Compressed light_columns_;
  ShiftedMatrix matrix_;
  // For the latest block, whose shifts the next one may share.
  Vector shifts_, least_;
  std::optional<ShiftedGradients> gradients_;
};

}  // namespace ridgekit

// Where the evidence of some targets is greatest. They share their alphas and a full G, with H = G.
#pragma once

#include "system/plan.hpp"

namespace ridgekit {

// Alphas are searched from kBelow times the least ratio of the data to the penalty, to kAbove times
// the greatest.
inline constexpr double kBelow = 1e-18, kAbove = 1e8;

// Neighbouring targets.
struct TargetRange {
  Index first, count;
};

// With S the sum of the penalties and R the penalised residuals' products, the best G is n_free
// R^-1 and twice the log evidence is k log_shrinkage - n_free ln |R|, up to a constant.
struct Peak {
  // Throws BadInput if it is infinite.
  Matrix noise_precision() const;

  Vector alphas, penalty_dof;
  Matrix triangle;           // of R
  Index n_free = 0;          // the rows, less the intercept and the unpenalised directions
  double log_shrinkage = 0;  // ln |S| - ln |A + S|, the first over its non-zero eigenvalues
  int end = 0;  // -1 if X fits Y almost exactly, 1 if it says nothing of Y, and otherwise 0
  bool is_converged = true;
  Indices idle{};  // the penalties on whose alphas the evidence does not depend
  // If Newton's method found it on a Gram matrix: the last factor, in the penalties' coordinates.
  std::shared_ptr<const Factor> factor{};
  Form form = Form::primal;
};

// One search for all the targets, or one for each. Each takes the first route that serves it.
class Searches {
 public:
  // It returns nothing where it cannot be trusted, and may run on several threads at once.
  using Route = FunctionRef<std::optional<Peak>(TargetRange)>;

  // Errors name the targets by their `columns` in Y.
  Searches(Indices columns, bool is_per_target);

  Index size() const { return std::ssize(peaks_); }
  bool is_per_target() const { return is_per_target_; }
  // What they need of a summary.
  Extent extent() const { return is_per_target_ ? Extent::features : Extent::all_columns; }
  bool is_done() const { return std::ranges::all_of(peaks_, &std::optional<Peak>::has_value); }
  const Peak& operator[](Index search) const { return *peaks_[search]; }

  // A search with its factor, which it gives up. Several threads may each take one.
  Peak take(Index search) {
    Peak peak = *peaks_[search];
    peaks_[search]->factor.reset();
    return peak;
  }

  // For the first `most` searches that are still open. `cost` is that of one, in multiply-adds.
  void try_route(double cost, Route route, Index most = std::numeric_limits<Index>::max());

 private:
  Indices columns_;
  bool is_per_target_;
  std::vector<std::optional<Peak>> peaks_;
};

// Each of these throws BadInput.
void require_enough_rows(Index n_targets, Index n_free);
// From the triangle of the targets less their unpenalised fit, by the rank rule.
void require_independent_targets(const Matrix& triangle, const Vector& raw_norms, double threshold);
[[noreturn]] void throw_constant_design();

}  // namespace ridgekit

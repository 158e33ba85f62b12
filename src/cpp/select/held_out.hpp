// From the errors of held-out rows to scores, for all targets at once.
#pragma once

#include "data/data.hpp"
#include "model/problems.hpp"
#include "summary/moments.hpp"

namespace ridgekit {

// Each is weighted as scikit-learn's metric of that name is. Accuracies take targets of -1 and 1.
enum class Metric {
  summed_squares,  // the one that is pooled over the splits, and not averaged
  squared_error,
  root_error,
  absolute_error,
  r2,
  correlation,     // Pearson's; 0 where the target or its prediction is constant
  accuracy,        // of the greatest target, or of a lone target's sign
  label_accuracy,  // of all the signs at once
};

// Whether the metric gives one score for all the targets.
inline bool joins_targets(Metric metric) {
  return metric == Metric::accuracy || metric == Metric::label_accuracy;
}

// Consecutive scales or targets. Values for scales have a column for each target at each scale.
struct Range {
  Index end() const { return first + count; }

  Index first, count;
};

// Calls visit() for consecutive parts of at most `most` scales, and at least one.
void for_each_part(Range scales, Index most, FunctionRef<void(Range)> visit);
// Calls visit(position, run) for each run of consecutive numbers.
void for_each_run(const Indices& numbers, FunctionRef<void(Index, Range)> visit);

// What the fits of a search have to report.
struct FitNotes {
  void add(const Solution& path) { add({path.methods, true, path.any_rank_deficient()}); }
  void add(const FitNotes& other) {
    methods |= other.methods;
    is_fitted |= other.is_fitted;
    is_rank_deficient |= other.is_rank_deficient;
  }

  unsigned methods = 0;
  bool is_fitted = false;  // whether some target had training rows
  bool is_rank_deficient = false;
};

// A whole number of register tiles.
inline constexpr Index kScoredRows = 240;

// The sums of one split.
class HeldOut {
 public:
  // The arrays of the held-out `rows` must outlive this. R2 and the correlation need Y complete,
  // with one weight for each row. If `kept` is given, it receives the errors themselves.
  HeldOut(const Data& rows, Range scales, Metric metric, Matrix* kept = nullptr);

  // Takes Y less its prediction, for the rows from `first_row` on. NaN entries do not count.
  // Threads may add different scales or targets at once.
  void add(Index first_row, Range scales, ConstMatrixRef errors);
  // The same for some targets at one scale, which share their weights. Not for an accuracy.
  void add_targets(Index first_row, Index scale, Range targets, ConstMatrixRef errors);
  // Whether add_squares() may stand for it, with the weighted squares of some rows and their
  // weight.
  bool takes_squares() const { return !kept_ && sums_squares(); }
  void add_squares(Index scale, Range targets, const Vector& squares, double weight);
  // Runs visit(first row, count, sums) on blocks of all the rows, each thread with its own sums.
  void add_blocks(double work_per_row, FunctionRef<void(Index, Index, HeldOut&)> visit,
                  Index most_rows = kScoredRows);

  // Whether the sums may come from moments instead, through one of the two functions that follow.
  bool takes_moments() const { return !kept_ && (sums_squares() || metric == Metric::correlation); }
  void set_squares(Range scales, const Vector& squares, double weight);
  // The centred squares of the predictions, and their products with the targets.
  void set_covariation(Range scales, const Vector& squares, const Vector& products, double weight);

  bool keeps_errors() const { return kept_ != nullptr; }
  // Both have a row for each scale. A score counts if its weight is positive.
  Matrix scores() const;
  Matrix weights() const;

  const Data rows;
  const Range scales;
  const Metric metric;
  FitNotes notes;

 private:
  bool sums_squares() const {
    return metric != Metric::absolute_error && metric != Metric::correlation &&
           !joins_targets(metric);
  }
  // Where these scales stand among the sums.
  Range columns_of(Range some) const {
    return {(some.first - scales.first) * width_, some.count * width_};
  }
  static auto part(Vector& sums, Range columns) {
    return sums.segment(columns.first, columns.count);
  }
  void add_columns(Index first_row, Range columns, Range targets, ConstMatrixRef errors);
  void add_losses(Range columns, ConstMatrixRef errors, const Matrix& weights);
  void add_hits(Range columns, ConstMatrixRef errors, const Matrix& y, const Matrix& weights);
  // `y` is centred.
  void add_covariation(Range columns, ConstMatrixRef errors, const Matrix& y,
                       const Matrix& weights);
  void merge_spread(Range columns, const Vector& weights, const Vector& means,
                    const Vector& squares);
  void merge(const HeldOut& other);
  double score(Index column) const;

  Matrix* kept_;
  Index width_;      // scores for each scale
  Moments targets_;  // where the metric needs their mean and spread
  Vector weights_, sums_;
  Vector means_, spreads_;  // of the predictions: their mean, and their squares about it
};

// Y less its prediction by each fit of a path, for `count` rows from `first`.
Matrix prediction_errors(const Data& data, Index first, Index count, const Solution& path);

}  // namespace ridgekit

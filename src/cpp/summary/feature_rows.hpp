// The transposed view of a wide design, whose Gram matrix is that of the dual form.
#pragma once

#include "linalg/column_basis.hpp"
#include "linalg/qr.hpp"
#include "linalg/semidefinite.hpp"
#include "summary/data_rows.hpp"
#include "summary/sparse_summary.hpp"

namespace ridgekit {

// A row for each feature, with weight 1 / prior precision, and a column for each direction of
// sample space that the intercept and the unpenalised features do not span. Those are removed by
// reflections, so what remains is a plain ridge problem with no intercept.
class FeatureRows final : public RowSource {
 public:
  // `prior` is diagonal. It and `rows` must outlive this.
  FeatureRows(const DataRows& rows, const Semidefinite& prior, bool fit_intercept);

  bool read(Index first, MatrixRef rows, double* weights) const override;
  bool summarise_itself(bool centre, Extent extent, Moments& moments) const override;
  void announce(Index first, Index count, Lookahead& ahead) const override {
    data_.x.transposed().middle_rows(first, count).announce(ahead);
  }
  void explain_non_finite() const override { data_.check_all(); }
  std::string column_name(Index) const override { return "X"; }

  // The rows of X with non-zero weight, and their weights.
  const Indices& samples() const { return samples_; }
  // Set where products with X itself, less an origin, serve better than blocks.
  const std::optional<ArrayView>& whole() const { return whole_; }
  const Vector& origin() const { return origin_; }
  const Vector& sample_weights() const { return weights_; }
  const Indices& free_features() const { return free_features_; }
  // Of their Gram matrix about any intercept, if it has full rank.
  double log_free_determinant() const {
    if (free_features_.empty()) return 0;
    return log_gram_determinant(removed_->triangle()) -
           (fit_intercept_ ? std::log(weights_.sum()) : 0);
  }

  // Maps each row of values per sample, such as a target, to this source's columns.
  void reduce(const ArrayView& per_sample, MatrixRef reduced) const;
  // The same for each column of `y`, checked.
  Matrix reduce_targets(const Matrix& y) const;
  // The transposed map of reduce(), for each column.
  Matrix expand(const ArrayView& reduced) const;
  // The weighted, uncentred norm of every feature. Reads all of X.
  Vector feature_norms() const;
  // The rank rule also counts the moves of the unpenalised features that make up for one of the
  // others. From a few rows, this estimates the sum of their squares over a unit move of each.
  double free_moves_estimate(double reduced_squares) const;
  // Whether they make some direction singular at this shift. Reads all of X.
  bool hides_prior(double shift) const;

  // The weight of each feature.
  Vector variances() const;

 private:
  double variance(Index j) const { return prior_.diagonal(j) > 0 ? 1 / prior_.diagonal(j) : 0; }
  bool suits_products() const;
  void gather(const double* per_sample, bool shift, double* weighted) const;

  const Data& data_;
  const Semidefinite& prior_;
  bool fit_intercept_;
  Indices samples_, free_features_;
  Vector weights_, root_weights_;
  bool is_reordered_;
  std::optional<ColumnBasis> removed_;
  Vector free_norms_;  // uncentred, of its basis, with zero for the intercept
  std::optional<SparseSummary> sparse_;
  std::optional<ArrayView> whole_;
  Vector origin_;
};

}  // namespace ridgekit

// All that a fit needs of rows that cannot be read again, in a form that merges without loss.
#pragma once

#include "summary/summary.hpp"

namespace ridgekit {

Moments moments_of_no_rows(Index n_features, Index n_targets);

// Throws BadInput if the sums have left the range of float64.
void require_in_range(const Moments& moments);

// Rows that a summary's moments count, but that its factor has yet to absorb. Lists share their
// earlier rows, so that adding to one copies none.
struct WaitingRows {
  Matrix latest;
  std::shared_ptr<const WaitingRows> earlier;
  Index count;  // with the earlier ones
};

// A summary that lies elsewhere.
struct SummaryView {
  // About the mean or about zero, without products.
  Moments moments_about(bool centre) const;
  Matrix whole_factor() const;
  // With Extent::none it has no Gram matrix, and serves only QR.
  Summary summary(bool centre, Extent extent = Extent::all_columns) const;

  const Moments& moments;
  ArrayView r;
  const WaitingRows* waiting = nullptr;
  bool is_single = false;  // whether every X was float32
};

// What one chunk added to a summary.
struct AddedRows {
  Index size() const { return between.size() ? std::max<Index>(about_own_mean.rows(), 1) : 0; }
  // Rows that add the same to the products about the running mean, or to those about zero.
  Matrix rows(bool centre) const;

  Matrix about_own_mean;     // without rows for a single one
  Vector between, own_mean;  // weighted: the gap between the two means, and the chunk's mean
};

// Its rows come from the Gram matrix where that loses nothing, and otherwise by QR in a second
// pass.
AddedRows add_to_moments(const RowSource& source, Moments& moments);

// The weighted mean of [X, Y], and the square triangular factor of the rows about it.
class StreamSummary {
 public:
  // Of no rows.
  StreamSummary(Index n_features, Index n_targets);
  explicit StreamSummary(const SummaryView& view) : moments(view.moments), r(view.whole_factor()) {}

  // From the moments of a fit, if they lose nothing. Its residual sums are unknown, and if the
  // moments are not centred, so is its mean: both count as zero. `root` may be the Cholesky factor
  // of their Gram matrix, with a condition within kDirectLimit.
  static std::optional<StreamSummary> from_gram(const Moments& moments,
                                                const Matrix* root = nullptr);
  // The same at any condition, from the QR factor of a summary that has its rows.
  static StreamSummary from_triangle(Summary& summary);

  void clear();
  AddedRows add(const RowSource& source);
  // `weight` is positive.
  void add_row(const double* row, double weight);
  void merge(const StreamSummary& other);
  // Multiplies every weight by `factor`. A column whose spread fades out of range becomes constant.
  void decay(double factor);

  Summary summary(bool centre) const { return SummaryView{moments, r}.summary(centre); }

  Moments moments;  // without products
  Matrix r;

 private:
  StreamSummary(Moments sums, Matrix factor) : moments(std::move(sums)), r(std::move(factor)) {}

  void absorb(const Vector& between, const Matrix& rows, bool is_first);
};

}  // namespace ridgekit

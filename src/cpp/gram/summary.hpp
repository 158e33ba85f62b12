// All that a fit needs of rows that cannot be read again, in a form that merges without loss.
#pragma once

#include "gram/design.hpp"

namespace ridgekit {

// The weighted mean of [X, Y], and the square triangular factor of the rows about it.
class Summary {
 public:
  // Of no rows.
  Summary(Index n_features, Index n_targets);

  // From the moments of a fit, if they lose nothing. Its residual sums are unknown, and if the
  // moments are not centred, so is its mean: both count as zero.
  static std::optional<Summary> from_gram(const Moments& moments);

  void clear();
  // From the Gram matrix where that loses nothing, and otherwise by QR in a second pass.
  void add(const RowSource& source);
  // `weight` is positive.
  void add_row(const double* row, double weight);
  void merge(const Summary& other);

  // Throws BadInput if the sums have left the range of float64.
  void require_in_range() const;
  Design design(bool centre) const;

  Moments moments;  // without products
  Matrix r;
};

}  // namespace ridgekit

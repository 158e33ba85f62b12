#pragma once

#include "data/data.hpp"
#include "summary/row_source.hpp"

namespace ridgekit {

// The rows of X with targets that share their weights and their missing rows. Where NaN is
// omitted, a row that holds one becomes zeros with weight 0.
class DataRows final : public RowSource {
 public:
  // `targets` picks columns of Y; empty means all.
  explicit DataRows(const Data& data, Indices targets = {});

  bool read(Index first, MatrixRef rows, double* weights) const override;
  std::optional<StoredRows> stored() const override;
  const DataRows* given() const override { return this; }
  void announce(Index first, Index count, Lookahead& ahead) const override;
  bool summarise_itself(bool centre, Extent extent, Moments& moments) const override;
  void explain_non_finite() const override { data_.check_all(); }
  std::string column_name(Index column) const override;

  // Adds the data's `x_origin` to the raw squares of centred moments.
  void put_back_origin(Moments& moments) const;

  const Data& data() const { return data_; }
  const Indices& targets() const { return targets_; }
  ArrayView target_column(Index i) const { return data_.y.column(target(i)); }
  void read_targets(Index first, MatrixRef targets) const;
  // The weight of every row, checked.
  Vector all_weights() const;
  // The sum of the logarithms of the positive ones, which it does not check.
  double log_weights() const;

 private:
  Index target(Index i) const { return targets_.empty() ? i : targets_[i]; }

  Data data_;
  Indices targets_;
  ArrayView weights_;
};

// Groups of targets with equal weights and, where NaN is omitted, equal missing rows.
std::vector<Indices> target_patterns(const Data& data);

}  // namespace ridgekit

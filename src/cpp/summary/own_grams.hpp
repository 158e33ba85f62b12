// Two ways to the Gram matrices of one X under many sets of weights. With an intercept, a row of
// X is followed by a 1.
#pragma once

#include "summary/own_rows.hpp"

namespace ridgekit {

inline constexpr Index kOwnBlockRows = 128;

// Every Gram matrix from one product: that of the pairs of columns with the weights.
template <class Scalar>
class PairedGrams {
 public:
  PairedGrams(Index side, Index n_sets);

  // Up to kOwnBlockRows rows, with a column of weights for each set, readable up to whole vectors.
  // `ahead` is fetched meanwhile.
  void add(ConstMatrixRef rows, ConstMatrixRef weights, Lookahead& ahead);

  // A column for each set, with its upper triangle row after row.
  Matrix sums;

 private:
  MatrixOf<Scalar> columns_, pairs_;
  MatrixOf<float> narrow_weights_;
};

// Gram matrices of some of the rows, under the shared weights.
class PickedGrams {
 public:
  // `rows` must outlive this.
  explicit PickedGrams(const CommonRows& rows) : rows_(rows), side_(rows.cols + rows.is_centred) {}

  // Sets the upper part of `gram`.
  void find(std::span<const Index> picks, Matrix& gram);

 private:
  void add(std::span<const Index> picks, Matrix& block, MatrixRef gram) const;

  const CommonRows& rows_;
  const Index side_;
  Matrix block_;
};

}  // namespace ridgekit

// The coefficients of many targets as one product of an operator with them, for a tall X or a wide
// one. It may run in float32, and a target whose probes object is then done again in float64.
#pragma once

#include "model/problems.hpp"
#include "summary/data_rows.hpp"
#include "summary/moments.hpp"

namespace ridgekit {

// Checks their values too.
Vector means_of_targets(const Data& data);

// The right factor for `count` targets from `first`, which may be kept in `storage`.
using RightColumns = FunctionRef<ArrayView(Index first, Index count, Matrix& storage)>;

struct TargetOperator {
  const Matrix& left;
  RightColumns right;
  bool is_centred;  // whether it takes the means of the targets from `right`
  bool is_single;
};

// `moments` are of X and need no products, nor any value without an intercept or float32. The
// caller adds the methods of its factor and the number of samples.
Solution apply_operator(const TargetOperator& map, const DataRows& rows, const Moments& moments);

}  // namespace ridgekit

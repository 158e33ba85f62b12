#pragma once

#include "data/subset.hpp"
#include "select/expansion.hpp"

namespace ridgekit {

struct Split {
  std::span<const Index> train, test;
};

// The held-out errors of targets that share their rows, or are coupled. It keeps the summaries and
// factors that more than one call can use.
class Validator {
 public:
  // The arrays of `data` must outlive this.
  Validator(const Data& data, Model model, Vector scales, bool is_coupled)
      : data_(data),
        model_(std::move(model)),
        grid_(model_, std::move(scales),
              data.x.type == ScalarType::float32 ? Precision::float32 : Precision::float64),
        is_coupled_(is_coupled) {}
  Validator(const Validator&) = delete;
  virtual ~Validator() = default;

  const Grid& grid() const { return grid_; }
  // Fills sums on the test rows of a split.
  virtual void hold_out(Index split, HeldOut& sums) = 0;
  // The fit to all the rows, for a model that differs only in alpha.
  virtual Solution refit(const Model& model) = 0;
  // The fits to the training rows of a split. Only folds of the linear model have them.
  virtual Solution path(Index split, Range scales);

 protected:
  // Adds the errors of a fit to `training` by `solve`, for `count` of the sums' rows from `first`.
  void hold_out_coupled(const Data& training, Index first, Index count, HeldOut& sums) const;

  const Data data_;
  const Model model_;
  const Grid grid_;
  const bool is_coupled_;
};

class System;

// solve() on a system of these rows, with the targets in blocks so that its copies stay small.
Solution solve_in_blocks(System& system, const Data& data, const Model& model);

}  // namespace ridgekit

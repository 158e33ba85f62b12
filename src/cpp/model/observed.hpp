// Targets without data. They are taken out before a fit, and come back as NaN.
#pragma once

#include "data/data.hpp"
#include "model/model.hpp"
#include "model/problems.hpp"

namespace ridgekit {

// For each target, the rows that have it, a positive weight and a positive precision. Counting
// stops once every target has `enough`. Throws BadInput for a bad value among the rows that it
// reads.
Indices usable_counts(const Data& data, const Model& model,
                      Index enough = std::numeric_limits<Index>::max());

// The problem on the targets that have data, and on those that H ties to them.
class ObservedTargets {
 public:
  enum class Ties { kept, cut };

  // A target with fewer than `min_rows` counts as having none. Null if there is nothing to take
  // out, and throws NoData if nothing would be left. The arrays of `whole` must outlive the result.
  static std::unique_ptr<ObservedTargets> of(const Data& whole, const Model& model, Index min_rows,
                                             Ties ties = Ties::kept);

  // From a path on the kept targets to one on all.
  Solution spread(const Solution& path) const;
  // The same for a row of values for each target.
  Matrix spread(ConstMatrixRef values) const;
  // Whether a kept target has a fitted intercept of which nothing is known.
  bool lacks_intercept(Index place) const {
    return model.fit_intercept && counts_[kept[place]] < min_rows_;
  }

  const Indices kept;
  Model model;
  Data data;

 private:
  ObservedTargets(const Data& whole, const Model& whole_model, Indices targets, Indices counts,
                  Index min_rows);
  void marginalise_row_noise(const Data& whole, const Model& whole_model, const Matrix& y);

  Indices counts_;
  Index min_rows_;
  Matrix y_, weights_, noise_;
};

}  // namespace ridgekit

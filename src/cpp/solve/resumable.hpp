// A fit together with a summary of its rows, to which more rows can be added later.
#pragma once

#include "gram/data.hpp"
#include "gram/summary.hpp"
#include "solve/columns.hpp"
#include "solve/model.hpp"

namespace ridgekit {

struct ResumableFit {
  Solution solution;
  // Empty where it would cost much beside the fit. It may serve only models with the same
  // fit_intercept, and gives no residual sums.
  std::optional<Summary> rows;
};

ResumableFit solve_resumably(const Data& data, const Model& model);

}  // namespace ridgekit

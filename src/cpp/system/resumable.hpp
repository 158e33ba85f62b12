// A fit together with a summary of its rows, to which more rows can be added later.
#pragma once

#include "data/data.hpp"
#include "model/model.hpp"
#include "model/problems.hpp"
#include "summary/stream_summary.hpp"

namespace ridgekit {

struct ResumableFit {
  Solution solution;
  // Empty where it would cost much beside the fit. It may serve only models with the same
  // fit_intercept, and gives no residual sums.
  std::optional<StreamSummary> rows;
};

ResumableFit solve_resumably(const Data& data, const Model& model);

}  // namespace ridgekit

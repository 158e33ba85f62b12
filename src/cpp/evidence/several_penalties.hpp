// Newton's method on the alphas, with a factorisation for each step.
#pragma once

#include "evidence/peak.hpp"
#include "evidence/penalty_sum.hpp"
#include "inference/posterior.hpp"

namespace ridgekit {

// Finishes the searches. It returns the summary of the rows if it made one. Of `model`, only the
// prior mean and the intercept count.
std::optional<Summary> search_surface(const DataRows& rows, const Model& model,
                                      const PenaltySum& penalties, Searches& searches);

}  // namespace ridgekit

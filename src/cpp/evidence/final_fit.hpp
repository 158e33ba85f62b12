// The posterior at the end of a search, from the summary that the search used.
#pragma once

#include "inference/posterior.hpp"

namespace ridgekit {

// For a model with H = G and a summary with its rows.
Posterior posterior_on(Summary summary, const Model& model, double log_weights);

}  // namespace ridgekit

// One penalty: a single spectrum serves every alpha and every target.
#pragma once

#include "evidence/profile.hpp"
#include "evidence/summaries.hpp"

namespace ridgekit {

// The model at the peaks of some searches.
using ModelAt = FunctionRef<Model(const Searches&)>;

// Finishes the searches for the feature prior of the summaries' model, and fits on the same system.
Posterior search_spectrum(Summaries& summaries, const Plan& route, Searches& searches,
                          ModelAt model_at);

// For one target, at unit noise. `choose` runs a second time if the first spectrum proves too
// inexact at the alpha that it returned.
Posterior posterior_at_chosen_alpha(const Data& data, const Model& model,
                                    FunctionRef<double(const SpectralTargets&)> choose);

}  // namespace ridgekit

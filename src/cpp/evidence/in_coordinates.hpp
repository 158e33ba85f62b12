// A smooth beside a large category. In the penalties' coordinates the prior is diagonal, so the fit
// can eliminate the category and needs no p x p matrix.
#pragma once

#include "evidence/penalty_sum.hpp"
#include "inference/posterior.hpp"

namespace ridgekit {

bool pays_to_change_coordinates(const Data& data, const Model& model, const PenaltySum& penalties);

using FitInCoordinates = FunctionRef<Posterior(const Data&, const Model&)>;

// The sum at `alphas` takes the place of the model's feature prior. Empty if the fit took a form
// that cannot be turned back.
std::optional<Posterior> posterior_in_coordinates(Data data, Model model,
                                                  const PenaltySum& penalties, const Vector& alphas,
                                                  FitInCoordinates fit);

}  // namespace ridgekit

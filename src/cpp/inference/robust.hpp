// Robust standard errors, from a classical posterior and one more pass over its rows.
#pragma once

#include "inference/posterior.hpp"
#include "inference/score_sums.hpp"

namespace ridgekit {

// Replaces the covariance of `posterior`, which is that of these data and this model, with its
// noise estimated. Throws BadInput for one cluster, and for a leverage of 1 where that divides.
void make_robust(Posterior& posterior, const Data& data, const Model& model,
                 const ErrorRequest& request);

}  // namespace ridgekit

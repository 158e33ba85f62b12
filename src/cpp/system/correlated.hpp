// Fits with a covariance between the rows.
#pragma once

#include "model/model.hpp"
#include "model/problems.hpp"
#include "summary/whitened_data.hpp"

namespace ridgekit {

// separable_groups(), each of which has a whitening of its own. Throws BadInput if the targets are
// coupled.
std::vector<Indices> whitened_groups(const Data& data, const Model& model);

// What solve() is for independent rows.
Solution solve_correlated(const Data& data, const RowCovariance& covariance, const Model& model,
                          const Vector& scales);

}  // namespace ridgekit

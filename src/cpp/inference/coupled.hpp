// The posterior where noise ties the targets together differently in each row.
#pragma once

#include "inference/posterior.hpp"

namespace ridgekit {

Posterior coupled_posterior(const Data& data, const Model& model);

}  // namespace ridgekit

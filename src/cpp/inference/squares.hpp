// What R squared needs, for fits whose summary does not hold it.
#pragma once

#include "inference/posterior.hpp"

namespace ridgekit {

// Sets the total and the unexplained squares from a pass over the rows. With noise per row, the
// weight of an entry includes its own precision.
void count_squares(Posterior& posterior, const Data& data, const Model& model);

}  // namespace ridgekit

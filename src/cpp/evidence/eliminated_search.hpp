// The search for a sparse X with a large category, whose levels never enter a matrix.
#pragma once

#include "evidence/summaries.hpp"

namespace ridgekit {

// It leaves open the searches that it cannot serve. `cost` is that of one.
void search_eliminated(Summaries& summaries, const PenaltySum& penalties, double cost,
                       Searches& searches);

}  // namespace ridgekit

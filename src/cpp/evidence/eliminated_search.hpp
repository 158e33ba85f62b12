// The search for a sparse X with a large category, whose levels never enter a matrix.
#pragma once

#include "evidence/peak.hpp"
#include "evidence/penalty_sum.hpp"
#include "model/model.hpp"
#include "summary/data_rows.hpp"

namespace ridgekit {

// Does nothing unless it is the cheapest route. Of `model`, only the prior mean and the intercept
// count.
void search_eliminated(const DataRows& rows, const Model& model, const PenaltySum& penalties,
                       Searches& searches);

}  // namespace ridgekit

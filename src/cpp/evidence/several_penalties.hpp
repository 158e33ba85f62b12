// Newton's method on the alphas, with a factorisation for each step.
#pragma once

#include "evidence/summaries.hpp"

namespace ridgekit {

// Finishes the searches: in the dual if the penalties form no more than `most_bands`.
void search_surface(Summaries& summaries, const PenaltySum& penalties, Index most_bands,
                    Searches& searches);

}  // namespace ridgekit

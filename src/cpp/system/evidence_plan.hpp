// The part of the plan that only a search for the greatest evidence has.
#pragma once

#include "system/plan.hpp"

namespace ridgekit {

// About this many factorisations with their derivatives reach the peak of several penalties.
inline constexpr double kUsualSteps = 10;

struct EvidencePlan {
  // Of a search with the largest category eliminated, if that is to be tried first.
  std::optional<double> elimination_cost;
  Plan spectrum;     // for one penalty
  Index most_bands;  // up to which several penalties are searched in the dual
};

// The job has a shift for each search, and a diagonal prior if all the penalties are.
EvidencePlan plan_evidence(const Job& job, Index n_penalties);

// For the ladder of a search in this form. The limit is on the amplification of rounding at the
// peak.
Ladder::Rules peak_rules(Form form);

}  // namespace ridgekit

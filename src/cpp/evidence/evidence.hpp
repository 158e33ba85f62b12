// The alphas and the noise of greatest evidence, with H = G. What no penalty covers has a flat
// prior, which makes this restricted maximum likelihood.
#pragma once

#include "evidence/penalty_sum.hpp"
#include "inference/posterior.hpp"

namespace ridgekit {

// NaN stands for a target without data.
struct BestEvidence {
  // A row for each penalty, and a column for each target or one for all.
  Matrix alphas, penalty_dof;
  Matrix noise_precision;  // one row if each target has its own alphas
  Indices ends;            // as in Peak, for each search that ran
  Indices idle;            // as in Peak, for any of them
  bool is_converged;
  bool is_proper;  // whether the penalties cover every direction
  Posterior posterior;
};

// Only the feature prior, the prior mean and the intercept of `model` count. Without `penalties`,
// its feature prior is the one penalty.
BestEvidence maximize_evidence(const Data& data, const RowCovariance& covariance, Model model,
                               const std::vector<PenaltyTerm>& penalties, bool is_per_target);

}  // namespace ridgekit

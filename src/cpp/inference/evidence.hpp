// The alpha and the full G of greatest evidence, with H = G.
#pragma once

#include "inference/posterior.hpp"

namespace ridgekit {

struct BestEvidence {
  double alpha;
  Matrix noise_precision;  // NaN in the row and the column of a target without data
  int end;  // -1 or 1 if alpha is the least or the greatest that was searched, and otherwise 0
  Posterior posterior;
};

// Only the feature prior, the prior mean and the intercept of `model` count.
BestEvidence maximize_evidence(const Data& data, const Model& model);

}  // namespace ridgekit

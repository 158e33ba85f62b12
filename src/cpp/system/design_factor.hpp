// A fit together with a small matrix that has the singular values of its design.
#pragma once

#include "data/data.hpp"
#include "model/model.hpp"
#include "model/problems.hpp"
#include "summary/summary.hpp"

namespace ridgekit {

struct FactoredFit {
  Solution solution;
  Matrix factor;  // triangular, of the weighted and perhaps centred X, or of its transpose if wide
  Index rank;
};

// For one weight per row and no penalty.
FactoredFit solve_with_factor(const Data& data, const Model& model);

// In falling order.
Vector singular_values(Matrix factor);

}  // namespace ridgekit

// A fit together with a small matrix that has the singular values of its design.
#pragma once

#include "gram/data.hpp"
#include "gram/design.hpp"
#include "solve/columns.hpp"
#include "solve/model.hpp"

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

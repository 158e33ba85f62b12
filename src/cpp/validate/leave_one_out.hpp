// Exact leave-one-row-out cross-validation.
#pragma once

#include "solve/model.hpp"
#include "validate/held_out.hpp"

namespace ridgekit {

// The held-out sums for each scale of the prior. If `errors` has rows, it receives each row's
// errors.
HeldOut leave_one_out(const Data& data, const Model& model, const Vector& scales, MatrixRef errors);

}  // namespace ridgekit

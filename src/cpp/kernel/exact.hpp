// Kernel ridge with the function-norm penalty. In each function, data.x is the symmetric kernel.
#pragma once

#include "gram/data.hpp"
#include "solve/columns.hpp"
#include "solve/model.hpp"

namespace ridgekit {

// The coefficients (K + shift M^-1)^-1 (y - intercept), with a row for each sample.
Solution solve_kernel(const Data& data, const Model& model);

// The posterior variance of the function at new rows, from their kernel with the samples and with
// themselves.
Matrix kernel_variances(const Data& data, const Model& model, const ArrayView& cross,
                        const Vector& self_values, bool include_noise);

// The weighted sum of squared leave-one-out errors: a row for each positive alpha, a column for
// each target.
Matrix kernel_leave_one_out(const Data& data, bool fit_intercept, const Vector& alphas);

// Throws BadInput if the prior's variance is infinite.
void require_proper_prior(const Model& model);

// New rows whose variances are worked out together.
inline constexpr Index kNewRows = 480;

}  // namespace ridgekit

// Kernel fits whose design, data.x, is the kernel with some centres.
#pragma once

#include "kernel/kernel_posterior.hpp"

namespace ridgekit {

// A fit with all that its standard errors need, so that the rows can be forgotten.
struct CentresFit {
  Solution solution;
  std::optional<Posterior> errors{};
  std::string why_no_errors{};
  // For each target, the prior's variance of the function where k(x, x) is 1.
  Vector prior_variances{};
};

// With `penalises_function`, the model's prior is the centres' own kernel. The errors come from the
// factor that the fit needed; with `may_reread`, or where it is cheap, from QR of the rows.
CentresFit fit_centres(const Data& data, const Model& model, bool penalises_function,
                       bool may_reread);

// The triangular factor of the centres' own kernel.
Matrix factor_of_centres(const ArrayView& among_centres);

// What the centres do not span of each new row's kernel with itself. It keeps its prior variance.
Vector unspanned_values(ConstMatrixRef factor, const ArrayView& cross, const Vector& self_values);

}  // namespace ridgekit

// The standard errors of a window whose rows fade, from the rows themselves.
#pragma once

#include "batch/members.hpp"

namespace ridgekit {

// The weights of `data` have the `decays` in them, and its targets share their rows. With C the
// inverse, the covariance is C (A2 + shift Lambda) C, where A2 has the decays squared. No sum holds
// A2 where rows that are all but gone still decide a direction.
void put_faded_errors(const Data& data, const Vector& decays, const Model& model,
                      const Outputs& outputs, Index problem);

}  // namespace ridgekit

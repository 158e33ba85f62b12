// Kernel fits whose design is the kernel with some centres.
#pragma once

#include "kernel/exact.hpp"

namespace ridgekit {

// As kernel_variances(), where data.x is the kernel with some centres, and so an ordinary design.
// With `self_values`, the prior is the centres' own kernel, and what they do not span keeps its
// prior variance.
Matrix centres_variances(const Data& data, const Model& model, const ArrayView& cross,
                         const Vector& self_values, bool include_noise);

}  // namespace ridgekit

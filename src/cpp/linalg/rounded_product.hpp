// A float32 result from float32 products, where probes show that each column keeps six digits.
#pragma once

#include "linalg/triangular.hpp"
#include "runtime/array_view.hpp"

namespace ridgekit {

// out = a b + offsets, each column to within 1e-6 of its length. False, with `out` unspecified, if
// that would not pay, if the product cancels too much, or if any value is not finite.
[[nodiscard]] bool rounded_product(const ArrayView& a, const ArrayView& b, const Vector& offsets,
                                   FloatMatrixRef out);

}  // namespace ridgekit

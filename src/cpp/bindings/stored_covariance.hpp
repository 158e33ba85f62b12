// A covariance as plain arrays, so that a pickle does not depend on the compiled module.
#pragma once

#include "bindings/convert.hpp"
#include "data/sparse_matrix.hpp"
#include "inference/covariance.hpp"

namespace ridgekit {

// It copies any X that the covariance refers to.
py::dict to_dict(const Covariance& covariance);

// X is read in place, so `state` must outlive the result.
Covariance covariance_from(const py::dict& state);

}  // namespace ridgekit

// A covariance as plain arrays, so that a pickle does not depend on the compiled module.
#pragma once

#include "bindings/convert.hpp"
#include "data/sparse_matrix.hpp"
#include "inference/covariance.hpp"

namespace ridgekit {

// It copies any X that the covariance refers to.
py::dict to_dict(const Covariance& covariance);

class StoredCovariance {
 public:
  // X is read in place, so `state` must outlive this.
  explicit StoredCovariance(const py::dict& state);

  Covariance covariance{};

 private:
  std::unique_ptr<SparseMatrix> sparse_;
};

}  // namespace ridgekit

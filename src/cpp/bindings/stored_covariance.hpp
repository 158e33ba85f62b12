// A covariance that Python holds. It is pickled as plain arrays, so that a pickle does not depend
// on the compiled module.
#pragma once

#include "bindings/convert.hpp"
#include "data/sparse_matrix.hpp"
#include "inference/covariance.hpp"

namespace ridgekit {

// It never changes, so any number of threads may use it.
class StoredCovariance {
 public:
  // It copies any X that the covariance refers to.
  explicit StoredCovariance(Covariance&& covariance);
  explicit StoredCovariance(const py::dict& plain);

  const Covariance& get() const { return covariance_; }
  py::dict as_plain() const;

 private:
  void refer_to(const py::list& designs);

  py::object designs_;  // the X of each part of a dual
  Covariance covariance_{};
};

}  // namespace ridgekit

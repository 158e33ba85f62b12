// The standard errors of an exact kernel fit, which are those of a Gaussian process.
#pragma once

#include "inference/posterior.hpp"
#include "kernel/kernel_system.hpp"

namespace ridgekit {

// Throws BadInput if the prior's variance is infinite.
void require_proper_prior(const Model& model);

// New rows whose variances are worked out together.
inline constexpr Index kNewRows = 480;

// It keeps its factors if memory allows. Either way, threads may share it.
class KernelPosterior {
 public:
  // data.x is the symmetric kernel, and must outlive this.
  KernelPosterior(const Data& data, const Model& model);

  // Of the function at new rows, from their kernel with the samples and with themselves.
  Matrix deviations(const ArrayView& cross, const Vector& self_values, bool include_noise);

 private:
  KernelSystem system_;
  Matrix of_ones_;  // C u for each target, if there is an intercept
  Vector totals_;   // u'C u
  Posterior noise_;
};

}  // namespace ridgekit

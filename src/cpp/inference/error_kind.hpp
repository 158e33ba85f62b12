// The kinds of standard error. A robust covariance is the sandwich C S C, where C is the inverse of
// the penalised Gram matrix and S sums products of the scores: the rows times their residuals.
#pragma once

#include "runtime/matrix.hpp"

namespace ridgekit {

// In the order of ErrorKind in _input/errors.py.
enum class ErrorKind { classical, hc0, hc1, hc2, hc3, clustered, newey_west };

// A row whose 1 - leverage is below this is fitted by itself alone, within the rounding of the
// leverage. HC2 and HC3 would divide 0 by 0 there.
inline constexpr double kLeastSpareLeverage = 1e-10;

// The factors of the terms of S. `Value` is a double or a SIMD vector of them.
struct ErrorRule {
  ErrorKind kind = ErrorKind::classical;
  Index lags = 0;  // of Newey and West

  bool is_robust() const { return kind != ErrorKind::classical; }
  bool needs_leverages() const { return kind == ErrorKind::hc2 || kind == ErrorKind::hc3; }

  // Of a row's own product s s', where leverages are needed. `spare` is 1 - leverage.
  template <class Value>
  Value row_factor(Value spare) const {
    return 1 / (kind == ErrorKind::hc3 ? spare * spare : spare);
  }

  // Of the whole sum. `residual_dof` is n_samples less the effective degrees of freedom.
  template <class Value>
  Value total_factor(Value n_samples, Value residual_dof) const {
    if (kind == ErrorKind::hc1) return n_samples / residual_dof;
    if (kind == ErrorKind::clustered) return (n_samples - 1) / residual_dof;
    return Value{} + 1;
  }

  // Of the sum over one way of clustering, beside the total factor.
  static double cluster_factor(Index n_clusters) { return double(n_clusters) / (n_clusters - 1); }
};

}  // namespace ridgekit

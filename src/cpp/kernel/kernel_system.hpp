// The dual system of a kernel fit: C = (sqrt(M) K sqrt(M) + shift I)^-1, bordered by an intercept.
#pragma once

#include "kernel/kernel_rungs.hpp"
#include "system/plan.hpp"

namespace ridgekit {

class KernelSystem {
 public:
  // With u = sqrt(M) 1: C (y - b u) for some columns, and their intercepts b = u'C y / u'C u beyond
  // the mean, which centring Y alone would miss.
  struct Solved {
    Matrix of_targets{};
    Vector intercepts{};
    // C u and u'C u, if there is an intercept.
    Matrix of_ones{};
    Vector totals{};
  };

  // data.x is the symmetric kernel, and must outlive this. Throws NoData if no row has a weight.
  KernelSystem(const Data& data, bool fit_intercept, const Vector& shifts, Need need);

  // Column c of y at the system's shift c.
  Solution fit(const Matrix& y);

  // Calls use(factor, columns, their shifts) until every shift has been served. None is rounded.
  void climb(FunctionRef<void(const Factor&, const Indices&, const Vector&)> use);
  // Column c of y at shifts[c].
  Solved solve(const Factor& factor, const Vector& shifts, Matrix y) const;
  // The diagonal of C less the intercept's part, which is 1 - leverage over the shift.
  Matrix slack(const Factor& factor, const Vector& shifts, const Solved& solved) const;

  Vector roots, mean;  // of the weights; of Y
  Matrix targets;      // sqrt(M) (Y - mean)
  Index n_samples;
  bool has_intercept;
  Plan route;

 private:
  // As solve(), from a rounded factor of one shift. Empty unless refinement keeps the promise.
  std::optional<Solved> refined(const Factor& rounded, const Vector& shifts, const Matrix& y) const;

  Vector shifts_;
  std::optional<Ladder> ladder_;
  const KernelRungs* rungs_;  // the ladder's
};

// The eigenvalues of C by column, with zeros for a null space. Cholesky's are ones for their sign.
Matrix inverse_spectrum(const Factor& factor, const Vector& shifts);

}  // namespace ridgekit

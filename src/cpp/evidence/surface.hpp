// The evidence as a function of several alphas, and the search for its peak.
#pragma once

#include "evidence/peak.hpp"

namespace ridgekit {

class Surface {
 public:
  enum class Derivatives { unwanted, wanted };

  // The value is twice the log evidence at the best G, and derivatives are in ln alpha.
  struct Point {
    bool exists() const { return std::isfinite(value); }
    Vector gradient() const { return triangle.rows() * (dof - demand); }

    Vector log_alphas;
    double value = -kInfinity;  // which it stays if the factorisation fails
    double log_shrinkage = 0;
    Matrix triangle{};
    // The degrees of freedom that each penalty leaves, and its term of the objective for one target
    // in units of the noise. They are equal at a peak.
    Vector dof{}, demand{};
    Matrix hessian{};
    double amplification = 1;                // of rounding errors
    std::shared_ptr<const Factor> factor{};  // a trial
  };

  virtual ~Surface() = default;

  virtual Point at(const Vector& log_alphas, Derivatives derivatives) const = 0;

  // For each penalty, from ratios of the data to it.
  void set_range(const std::vector<std::vector<double>>& ratios);

  Index n_free = 0;
  double cost = 0;  // of a value, in multiply-adds
  Vector start, low, high;
  Vector widths;  // how many directions each penalty holds
};

// The upper part of rows' rows, skipping the zeros with which the first rows end.
Matrix staircase_gram(ConstMatrixRef rows);

// Empty if the peak magnifies rounding by more than `limit`. Throws BadInput if the evidence
// depends on no alpha.
std::optional<Peak> climb(const Surface& surface, double limit);

}  // namespace ridgekit

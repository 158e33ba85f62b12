#include "factor/rounded.hpp"

#include "runtime/simd.hpp"

namespace ridgekit {
namespace {

// Rounding adds about its own square to each eigenvalue. At 100 times that, a step gains a digit.
constexpr double kRoundedLimit = 1 / (100 * kTypicalRounding * kTypicalRounding);
// A prior of this share of the most that rounding can add keeps any error in view of the steps.
constexpr double kLeastPriorShare = 1e-3;
// The estimate of the least eigenvalue may be too high, by less than this.
constexpr double kEstimateMargin = 3;
// The errors of many rows cancel in part, but a step is never assumed to gain more than this by it.
constexpr double kMostCancelling = 12;

}  // namespace

double rounded_limit(const Moments& moments, const Penalty& penalty, double shift) {
  // Rows that sum to a constant, such as peaked probabilities, do come near this.
  const double most_added = moments.n_features * kGreatestRounding * kGreatestRounding;
  bool is_penalised = penalty.is_diagonal();
  for (Index j = 0; is_penalised && j < moments.n_features; ++j)
    is_penalised =
        shift * penalty.diagonal(j) >= kLeastPriorShare * most_added * moments.summed_squares[j];
  return is_penalised ? kRoundedLimit : std::min(kRoundedLimit, 1 / (kEstimateMargin * most_added));
}

double rounded_contraction(double condition) {
  return 2 * kTypicalRounding * std::sqrt(condition) / kMostCancelling;
}

bool refine_rounded(const RoundedRules& rules, double condition, FunctionRef<double()> propose,
                    FunctionRef<void(bool)> accept) {
  const double contraction = rounded_contraction(condition);
  return !refine(contraction, rules.tolerance, propose, accept, rules.most_steps).has_diverged;
}

Method rounded_method() { return simd::has_pair_products() ? kInt16 : kFloat32; }

}  // namespace ridgekit

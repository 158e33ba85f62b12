#include "system/evidence_plan.hpp"

namespace ridgekit {
namespace {

// The multiply-adds of a step, for each level and for the cube of the other columns.
constexpr double kStepCostOfLevel = 300, kStepCostOfRest = 4;
// One penalty's spectrum costs as much as this many steps, and serves all the searches.
constexpr double kStepsPerSpectrum = 2;
// The way out of the dual or of an elimination is far dearer than they are, so they serve up to
// this amplification, which leaves six digits.
constexpr double kCostlyFallbackLimit = 1e10;

}  // namespace

EvidencePlan plan_evidence(const Job& job, Index n_penalties) {
  const double n = job.n_rows, p = job.n_features, n_levels = job.profile.disjoint.size(),
               steps = kUsualSteps * job.n_shifts;
  EvidencePlan found{{}, plan(job), 0};
  const double step = kStepCostOfLevel * n_levels + kStepCostOfRest * std::pow(p - n_levels, 3),
               dense_step = std::pow(std::min(n, p), 3) / 2;
  if (job.is_sparse && steps * step < (n_penalties > 1 ? steps : kStepsPerSpectrum) * dense_step)
    found.elimination_cost = kUsualSteps * step;
  if (found.spectrum.form == Form::dual && n > 0) {
    // Each band adds a product of the dual's size to each step.
    const double most =
        (n * p * (p / 2 - n) + steps * (p * p * p + n * n * n) / 2) / (steps * n * n * n);
    found.most_bands = Index(std::clamp(most, 0.0, p / n + 1));
  }
  return found;
}

Ladder::Rules peak_rules(Form form) {
  return {form == Form::primal ? kVarianceLimit : kCostlyFallbackLimit, false, false};
}

}  // namespace ridgekit

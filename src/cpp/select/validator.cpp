#include "select/validator.hpp"

#include "runtime/parallel.hpp"
#include "system/solve.hpp"

namespace ridgekit {
namespace {

// Enough for each pass over X to run at the speed of its products.
constexpr Index kRefitTargets = 960;

}  // namespace

Solution Validator::path(Index, Range) { throw std::logic_error("this search keeps no fits"); }

void Validator::hold_out_coupled(const Data& training, Index first, Index count,
                                 HeldOut& sums) const {
  constexpr Index kStep = 480;
  Solution path = solve(training, model_, grid_.scales_in(sums.scales));
  sums.notes.add(path);
  // A target counts at all scales or at none, and H ties none to the others at a scale of zero.
  const Index k = data_.n_targets();
  for (Index t = 0; t < k; ++t)
    if (auto own = path.intercept(Eigen::seq(t, path.intercept.size() - 1, k)); own.hasNaN())
      own.setConstant(kNaN);
  for (Index row = first; row < first + count; row += kStep) {
    check_interrupt();
    sums.add(row, sums.scales,
             prediction_errors(sums.rows, row, std::min(kStep, first + count - row), path));
  }
}

Solution solve_in_blocks(System& system, const Data& data, const Model& model) {
  const Index k = data.n_targets();
  if (k <= kRefitTargets || !model.has_separate_targets() || data.omit_nan)
    return solve(system, model);
  Solution solution(data.n_features(), k);
  for (Index first = 0; first < k; first += kRefitTargets) {
    check_interrupt();
    Indices targets(std::min(kRefitTargets, k - first));
    std::iota(targets.begin(), targets.end(), first);
    const Solution part = system.fit(DataRows(with_targets(data, first, std::ssize(targets))),
                                     problems_for(model, targets, Vector::Ones(1)));
    solution.put(part, targets);
    solution.n_samples = part.n_samples;
  }
  return require_finite(std::move(solution));
}

}  // namespace ridgekit

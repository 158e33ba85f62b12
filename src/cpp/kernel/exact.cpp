#include "kernel/exact.hpp"

#include "kernel/kernel_rungs.hpp"
#include "kernel/kernel_system.hpp"
#include "kernel/low_rank.hpp"
#include "linalg/product.hpp"
#include "runtime/errors.hpp"
#include "select/leave_one_out.hpp"
#include "system/solve.hpp"

namespace ridgekit {
namespace {

// Of the weighted, centred system.
Solution solution_of(const KernelSystem::Solved& solved, unsigned methods) {
  Solution solution(0, solved.intercepts.size());
  solution.coef = solved.of_targets;
  solution.intercept = solved.intercepts;
  solution.methods = methods;
  return solution;
}

Solution unweighted(const KernelSystem& system, Solution solution) {
  solution.coef = system.roots.asDiagonal() * solution.coef;
  solution.intercept += system.mean;
  solution.n_samples = {system.n_samples};
  return require_finite(std::move(solution));
}

// With u = sqrt(M) 1, an intercept takes C u u'C / u'C u from the inverse C. For each shift, that
// is one more row of the root, with a negative variance at that shift alone.
void remove_intercept(const Vector& roots, Inverse& inverse) {
  const Index n = inverse.root.rows(), m = inverse.variances.cols();
  const Vector along = product(inverse.root, roots.transpose()).transpose();
  const Matrix amounts = along.asDiagonal() * inverse.variances;
  const Matrix of_ones = product(amounts.transpose(), inverse.root);
  inverse.root.conservativeResize(n + m, Eigen::NoChange);
  inverse.root.bottomRows(m) = of_ones;
  inverse.variances.conservativeResize(n + m, Eigen::NoChange);
  const Vector totals = product(along, amounts);
  inverse.variances.bottomRows(m) = (-totals.cwiseInverse()).asDiagonal();
}

// The closed form of held-out errors, at the shifts of a grid that one factor serves.
DualForm dual_form_of(const KernelSystem& system, const Factor& factor, const Grid& grid) {
  const Index n = system.roots.size();
  require_kernel_memory(n, 2);
  const Semidefinite identity(n);
  std::vector<Inverse> inverses;
  Inverse& inverse = inverses.emplace_back(factor.inverse(Penalty(identity), grid.shifts));
  inverse.columns = index_range(grid.shifts.size());
  if (system.has_intercept) remove_intercept(system.roots, inverse);
  Expansion expansion(grid, std::move(inverses), system.targets);
  Expansion::Along by_sample;
  Matrix& rows =
      by_sample.emplace_back(transpose_of(std::exchange(expansion.inverses[0].root, {})));
  rows.array().colwise() *= system.roots.transpose().array();
  std::vector<bool> is_safe(n);
  for (Index i = 0; i < n; ++i) is_safe[i] = system.roots[i] > 0;
  return {std::move(expansion), std::move(by_sample), std::move(is_safe)};
}

}  // namespace

Solution solve_kernel(const Data& data, const Model& model) {
  const Problems problems = problems_for(model, {}, Vector::Ones(1));
  KernelSystem system(data, model.fit_intercept, problems.shifts, Need::coefficients, true);
  const Matrix y = problems.from_targets(system.targets);
  auto solution = solve_by_low_rank(data.x, system, problems.shifts, y);
  if (!solution) solution = system.fit(y);
  rotate_back(model, *solution);
  return unweighted(system, std::move(*solution));
}

KernelSearch search_kernel(const Data& data, bool fit_intercept, const Vector& alphas) {
  KernelSystem system(data, fit_intercept, alphas, Need::leverages);
  if (system.n_samples < 2)
    throw BadInput(
        "leaving one row out gives an empty training fold: it needs two rows with a positive "
        "weight");
  const Matrix& y = system.targets;
  KernelSearch search{Vector::Constant(alphas.size(), kInfinity)};
  std::pair<double, Index> best{kInfinity, 0};
  const Vector one = Vector::Ones(1);
  const Model plain({one}, 1, y.cols());
  system.climb([&](const Factor& factor, const Indices& part, const Vector& shifts) {
    const Grid grid(plain, shifts);
    HeldOut sums(data, {0, shifts.size()}, Metric::summed_squares);
    leave_each_out(dual_form_of(system, factor, grid), sums);
    const Matrix squares = sums.scores(), weights = sums.weights(),
                 spectrum = inverse_spectrum(factor, shifts);
    const auto best_before = best;
    for (Index a = 0; a < shifts.size(); ++a) {
      // An alpha lost in the kernel's rounding has no leave-one-out error to offer.
      if ((spectrum.col(a).array() == 0).any() || weights.row(a).minCoeff() == 0 ||
          !squares.row(a).allFinite())
        continue;
      search.squares[part[a]] = squares.row(a).mean();
      best = std::min(best, {search.squares[part[a]], part[a]});
    }
    if (best != best_before)
      search.fit = solution_of(
          system.solve(factor, Vector::Constant(y.cols(), alphas[best.second]), y), factor.method);
  });
  if (search.fit) search.fit = unweighted(system, std::move(*search.fit));
  return search;
}

}  // namespace ridgekit

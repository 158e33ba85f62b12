#include "kernel/exact.hpp"

#include "kernel/kernel_system.hpp"
#include "kernel/low_rank.hpp"
#include "runtime/errors.hpp"
#include "solve/solve.hpp"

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

Solution solve_by_ladder(KernelSystem& system, const Matrix& y) {
  Solution solution(y.rows(), y.cols());
  system.climb([&](const Factor& factor, const Indices& part, const Vector& shifts) {
    Solution own = solution_of(system.solve(factor, shifts, take_columns(y, part)), factor.method);
    const Matrix spectrum = inverse_spectrum(factor, shifts);
    for (Index c = 0; c < shifts.size(); ++c)
      own.is_rank_deficient[c] = (spectrum.col(c).array() == 0).any();
    solution.put(own, part);
  });
  return solution;
}

}  // namespace

Solution solve_kernel(const Data& data, const Model& model) {
  const Columns columns = columns_for(model, {}, Vector::Ones(1));
  KernelSystem system(data, model.fit_intercept, columns.shifts, Need::coefficients);
  const Matrix y = columns.from_targets(system.targets);
  auto solution = solve_by_low_rank(data.x, system, columns.shifts, y);
  if (!solution) solution = solve_by_ladder(system, y);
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
  system.climb([&](const Factor& factor, const Indices& part, const Vector& shifts) {
    const Matrix spectrum = inverse_spectrum(factor, shifts);
    const Matrix slack = system.slack(
        factor, shifts, system.solve(factor, shifts, Matrix::Zero(y.rows(), shifts.size())));
    for (Index a = 0; a < shifts.size(); ++a) {
      // An alpha lost in the kernel's rounding has no leave-one-out error to offer.
      if ((spectrum.col(a).array() == 0).any()) continue;
      const auto solved = system.solve(factor, Vector::Constant(y.cols(), shifts[a]), y);
      const Matrix errors = slack.col(a).cwiseInverse().asDiagonal() * solved.of_targets;
      const std::pair own{errors.squaredNorm() / y.cols(), part[a]};
      if (!(own.first < kInfinity)) continue;
      search.squares[part[a]] = own.first;
      if (best < own) continue;
      best = own;
      search.fit = solution_of(solved, factor.method);
    }
  });
  if (search.fit) search.fit = unweighted(system, std::move(*search.fit));
  return search;
}

}  // namespace ridgekit

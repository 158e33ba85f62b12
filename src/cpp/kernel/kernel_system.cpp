#include "kernel/kernel_system.hpp"

#include "factor/eigen_factor.hpp"
#include "factor/refinement.hpp"
#include "linalg/probes.hpp"
#include "linalg/product.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"

namespace ridgekit {
namespace {

constexpr double kFloatRounding = std::numeric_limits<float>::epsilon() / 2;

Vector ratios_or_zero(const Vector& above, const Vector& below) {
  return (below.array() != 0).select(above.cwiseQuotient(below), 0);
}

}  // namespace

KernelSystem::KernelSystem(const Data& data, bool fit_intercept, const Vector& shifts, Need need)
    : has_intercept(fit_intercept), shifts_(shifts) {
  const Index n = data.n_samples();
  require_kernel_memory(n, 1);
  const DataRows rows({data.y.block(0, 0, n, 0), data.y, data.weights});
  const Moments moments = summarise(rows, fit_intercept, Extent::none);
  if (moments.n_samples == 0) throw NoData();
  roots = rows.all_weights().cwiseSqrt();
  mean = moments.mean().head(data.n_targets());
  targets = roots.asDiagonal() * (data.y.to_matrix().rowwise() - mean);
  n_samples = moments.n_samples;
  const Job job = Job::of_kernel(n, are_even(roots), shifts, need);
  route = plan(job);
  // Beside the kept factors there must be room to make the last one, and its inverse.
  if (!route.rules.shares_shifts && !fits_in_memory((job.n_shifts + 1.0) * n * n))
    route.rules.keeps_factors = false;
  auto rungs = std::make_unique<KernelRungs>(data.x, roots, route.rounded.has_value());
  rungs_ = rungs.get();
  ladder_.emplace(std::move(rungs), route.rules);
}

Solution KernelSystem::fit(const Matrix& y) {
  Solution solution(y.rows(), y.cols());
  ladder_->climb(shifts_, [&](const Ladder::Rung& rung) {
    const Factor& factor = rung.factor;
    const Vector shifts = take_columns(shifts_, rung.columns);
    const bool is_rounded = rungs_->is_provisional();
    Matrix own = take_columns(y, rung.columns);
    std::optional<Solved> solved =
        is_rounded ? refined(factor, shifts, own) : solve(factor, shifts, std::move(own));
    if (!solved) return false;
    Solution part(0, shifts.size());
    part.coef = std::move(solved->of_targets);
    part.intercept = solved->intercepts;
    part.methods = factor.method | (is_rounded ? kRefinement | kFloat32 : 0u);
    const Matrix spectrum = inverse_spectrum(factor, shifts);
    for (Index c = 0; c < shifts.size(); ++c)
      part.is_rank_deficient[c] = (spectrum.col(c).array() == 0).any();
    solution.put(part, rung.columns);
    return true;
  });
  return solution;
}

void KernelSystem::climb(FunctionRef<void(const Factor&, const Indices&, const Vector&)> use) {
  ladder_->make_exact();
  ladder_->climb(shifts_, [&](const Ladder::Rung& rung) {
    use(rung.factor, rung.columns, take_columns(shifts_, rung.columns));
    return true;
  });
}

// Mixed block elimination (Govaerts): the intercept leaves y before the solve, since C y and b C u
// can each be far larger than their difference. What rounding leaves of it is removed afterwards.
KernelSystem::Solved KernelSystem::solve(const Factor& factor, const Vector& shifts,
                                         Matrix y) const {
  const Index k = shifts.size();
  if (!has_intercept) {
    factor.solve(shifts, y);
    return {std::move(y), Vector::Zero(k)};
  }
  const Index n_distinct = shifts.minCoeff() == shifts.maxCoeff() ? 1 : k;
  Matrix of_ones = roots.transpose().replicate(1, n_distinct);
  factor.solve(shifts.head(n_distinct), of_ones);
  Solved solved{{}, {}, of_ones.replicate(1, k / n_distinct)};
  solved.totals = product(roots, solved.of_ones);
  Matrix probes = solved.of_ones;
  if ((inverse_spectrum(factor, shifts).array() == 0).any()) {
    // Where much of u lies in the null space, only the intercept can fit that part of y. That part
    // of u is the limit of C u as the shift vanishes, up to a factor.
    const Matrix unseen = static_cast<const EigenFactor&>(factor).null_parts(shifts, roots);
    for (Index c = 0; c < k; ++c) {
      if (unseen.col(c).isZero(0)) continue;
      probes.col(c) = unseen.col(c);
      solved.totals[c] = 0;
    }
  }
  solved.intercepts =
      ratios_or_zero(column_sums(Matrix(probes.cwiseProduct(y))), product(roots, probes));
  add_product(-1, roots.transpose(), solved.intercepts, y);
  factor.solve(shifts, y);
  const Vector corrections = ratios_or_zero(product(roots, y), solved.totals);
  solved.of_targets = y - solved.of_ones * corrections.asDiagonal();
  solved.intercepts += corrections;
  return solved;
}

std::optional<KernelSystem::Solved> KernelSystem::refined(const Factor& factor,
                                                          const Vector& shifts,
                                                          const Matrix& y) const {
  const auto lengths = [&](const Matrix& x) -> Vector {
    return column_squares(Matrix(roots.asDiagonal() * x)).cwiseSqrt();
  };
  // The promise grows with the condition, and so does the rounding of the residuals.
  const double condition = factor.condition(shifts[0]),
               tolerance = route.rounded->tolerance + 0.1 * kEpsilon * condition;
  Solved found = solve(factor, shifts, y), step;
  const auto propose = [&] {
    Matrix residuals =
        y - shifts[0] * found.of_targets - rungs_->triangle().times(found.of_targets);
    add_product(-1, roots.transpose(), found.intercepts, residuals);
    step = solve(factor, shifts, std::move(residuals));
    return ratios_or_zero(lengths(step.of_targets), lengths(found.of_targets))
        .maxCoeff<Eigen::PropagateNaN>();
  };
  const Refined outcome = refine(
      kFloatRounding * condition, tolerance, propose,
      [&](bool) {
        found.of_targets += step.of_targets;
        found.intercepts += step.intercepts;
      },
      route.rounded->most_steps);
  if (outcome.has_diverged) return {};
  return found;
}

Matrix KernelSystem::slack(const Factor& factor, const Vector& shifts, const Solved& solved) const {
  require_kernel_memory(roots.size(), 1);
  const Semidefinite identity(roots.size());
  Inverse inverse = factor.inverse(Penalty(identity), shifts);
  inverse.root = inverse.root.cwiseAbs2();
  Matrix diagonals = product(inverse.root.transpose(), inverse.variances);
  if (has_intercept)
    diagonals -= solved.of_ones.cwiseAbs2() * solved.totals.cwiseInverse().asDiagonal();
  return diagonals;
}

Matrix inverse_spectrum(const Factor& factor, const Vector& shifts) {
  if (factor.method != kEigen) return Matrix::Ones(1, shifts.size());
  return static_cast<const EigenFactor&>(factor).reciprocals(shifts);
}

}  // namespace ridgekit

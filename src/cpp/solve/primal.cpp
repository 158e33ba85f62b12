#include "solve/primal.hpp"

#include "linalg/column_basis.hpp"
#include "linalg/product.hpp"
#include "linalg/triangular.hpp"
#include "runtime/memory.hpp"
#include "solve/gradient.hpp"

namespace ridgekit {
namespace {

// With many features, QR costs as much as dozens of steps of refinement, so slower ones are worth
// it.
double gram_limit(const Design& design, const Columns& columns) {
  if (!design.source()) return kDirectLimit;
  return design.moments().n_features >= 256 * columns.size() ? 1e4 * kRefinementLimit
                                                             : kRefinementLimit;
}

void set_intercepts(const Moments& moments, const Columns& columns, Solution& solution) {
  if (!moments.is_centred) return;
  const auto intercepts = intercepts_for(moments, columns, solution.coef);
  for (Index c = 0; c < columns.size(); ++c) solution.intercept[c] = intercepts[c].rounded();
}

void move_by(const Moments& moments, const Matrix& step, Solution& solution) {
  solution.coef += step;
  add_product(-1, moments.mean().head(step.rows()).eval(), step, solution.intercept);
}

// Returns the size of the last step, relative to the coefficients.
double refine(const Design& design, const Penalty& penalty, const Columns& columns,
              ApplyInverse apply_inverse, double contraction, Solution& solution,
              double tolerance = 4 * kEpsilon) {
  const Moments& moments = design.moments();
  const bool is_exact = affords_exact_sums(design, columns);
  const Vector scales = moments.summed_squares.head(moments.n_features).cwiseSqrt();
  const auto sizes = [&](const Matrix& coef) -> Vector {
    return (scales.asDiagonal() * coef).cwiseAbs().colwise().maxCoeff();
  };
  const Vector units = sizes(solution.coef).array() + std::numeric_limits<double>::min();
  Convergence convergence(contraction, is_exact ? tolerance : 1e-12);
  solution.methods |= kRefinement;
  for (Solution before = solution;;) {
    Gradient gradient =
        (is_exact ? exact_gradient : rounded_gradient)(design, penalty, columns, solution.coef);
    Matrix& step = gradient.of_coef;
    apply_inverse(step);
    const double size = step.allFinite() ? sizes(step).cwiseQuotient(units).maxCoeff() : kInfinity;
    if (convergence.diverges(size)) {
      solution = std::move(before);
      return size;
    }
    before = solution;
    solution.intercept = gradient.intercept;
    move_by(moments, step, solution);
    if (convergence.is_done_after(size)) return size;
  }
}

// Empty if refinement fails, which only a factor beyond kRefinementLimit can cause.
std::optional<Solution> solve_by_gram(const Design& design, const Penalty& penalty,
                                      const Columns& columns, const GramFactor& factor) {
  Solution solution(0, columns.size());
  solution.methods = factor.method;
  solution.coef = columns.from_targets(design.moments().cross());
  if (columns.prior_mean.size())
    solution.coef += penalty.times(columns.prior_mean) * columns.shifts.asDiagonal();
  factor.apply_inverse(solution.coef);
  set_intercepts(design.moments(), columns, solution);
  const double contraction = kEpsilon * factor.condition;
  if (factor.condition > kRefinementLimit) {
    // The accuracy that QR would have given.
    const double tolerance = kEpsilon * std::sqrt(factor.condition);
    if (!(refine(design, penalty, columns, factor.apply_inverse, contraction, solution, tolerance) *
              contraction <=
          tolerance))
      return {};
  } else if (factor.condition > kDirectLimit) {
    refine(design, penalty, columns, factor.apply_inverse, contraction, solution);
  }
  return solution;
}

// All of these columns have the same shift.
Solution solve_by_qr(Design& design, const Penalty& penalty, const Columns& columns) {
  const Moments& moments = design.moments();
  const Index p = moments.n_features;
  const Matrix& r = design.triangle().r;
  const Matrix right_sides = columns.from_targets(r.topRightCorner(p, moments.n_targets));
  // Only the prior sees a constant feature, so its mean is kept out of the targets' rounding.
  Matrix mean = columns.prior_mean;
  for (Index j = 0; j < mean.rows(); ++j)
    if (moments.summed_squares[j] == 0) mean.row(j).setZero();
  const QrFactor factor(design, penalty, columns.shifts[0], right_sides, mean);
  const auto basis = basis_if_deficient(factor, moments);

  Solution solution(0, columns.size());
  solution.methods = basis ? kPivotedQr : kQr;
  solution.is_rank_deficient.assign(columns.size(), basis != nullptr);
  solution.rank = basis ? basis->rank() : p;
  solution.coef = factor.right_sides();
  if (basis)
    solution.coef = basis->least_squares(solution.coef, 0, mean);
  else
    solve_upper(factor.triangle(), solution.coef);
  if (mean.size()) solution.coef += columns.prior_mean - mean;
  set_intercepts(moments, columns, solution);
  if (!design.source() || !affords_exact_sums(design, columns)) return solution;

  const auto apply_inverse = [&](MatrixRef g) {
    if (!basis) return solve_factored(factor.triangle(), g);
    basis->solve_normal_equations(g);
    g = basis->shortest_equivalent(g);
  };
  refine(design, penalty, columns, apply_inverse, basis ? 1e-4 : kEpsilon * factor.condition(),
         solution);
  return solution;
}

}  // namespace

Solution solve_primal(Design& design, const Penalty& penalty, const Columns& columns) {
  require_memory(3.0 * penalty.size() * columns.size(), "the coefficients",
                 "fit fewer targets or alphas at a time");
  std::optional<Solution> solution;
  const auto solve_part = [&](const Indices& part, FunctionRef<Solution(const Columns&)> solve) {
    if (std::ssize(part) == columns.size()) {
      solution = solve(columns);
      return;
    }
    if (!solution) solution.emplace(design.moments().n_features, columns.size());
    solution->put(solve(columns.subset(part)), part);
  };
  std::vector<Indices> stalled;
  const auto use_factor = [&](const GramFactor& factor, const Indices& part) {
    solve_part(part, [&](const Columns& some) {
      auto found = solve_by_gram(design, penalty, some, factor);
      for (const Index c : found ? Indices() : part) stalled.push_back({c});
      return found ? std::move(*found) : Solution(penalty.size(), some.size());
    });
  };
  std::vector<Indices> left = for_each_gram_factor(design.moments(), penalty, columns.shifts,
                                                   gram_limit(design, columns), use_factor);
  left.insert(left.end(), stalled.begin(), stalled.end());
  for (const Indices& part : left)
    solve_part(part, [&](const Columns& some) { return solve_by_qr(design, penalty, some); });
  solution->n_samples = {design.moments().n_samples};
  return std::move(*solution);
}

Solution shortest_equivalent(Design& design, ConstMatrixRef coef) {
  const Semidefinite identity(coef.rows());
  const QrFactor factor(design, Penalty(identity), 0, Matrix(coef.rows(), 0));
  Solution solution(0, coef.cols());
  solution.coef = coef;
  if (const auto basis = basis_if_deficient(factor, design.moments()))
    move_by(design.moments(), basis->shortest_equivalent(coef) - coef, solution);
  return solution;
}

}  // namespace ridgekit

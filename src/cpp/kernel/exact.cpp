#include "kernel/exact.hpp"

#include "gram/data_rows.hpp"
#include "kernel/factor.hpp"
#include "kernel/low_rank.hpp"
#include "linalg/product.hpp"
#include "posterior/posterior.hpp"
#include "runtime/errors.hpp"
#include "runtime/parallel.hpp"
#include "solve/solve.hpp"

namespace ridgekit {
namespace {

// sqrt(M) (Y - mean) and u = sqrt(M) 1. With C the inverse, the intercept is u'C y / u'C u beyond
// that mean, which centring Y alone would miss.
struct WeightedTargets {
  WeightedTargets(const Data& data, bool fit_intercept) {
    require_kernel_memory(data.n_samples(), 1);
    const DataRows rows({data.y.block(0, 0, data.y.rows, 0), data.y, data.weights});
    const Moments moments = summarise(rows, fit_intercept, Extent::none);
    if (moments.n_samples == 0) throw NoData();
    roots = rows.all_weights().cwiseSqrt();
    mean = moments.mean().head(data.n_targets());
    y = roots.asDiagonal() * (data.y.to_matrix().rowwise() - mean);
    n_samples = moments.n_samples;
  }

  Vector roots, mean;
  Matrix y;
  Index n_samples;
};

// C (y - b u) and C u for some columns, with u'C u and the intercepts b.
struct Solved {
  Matrix of_targets{}, of_ones{};
  Vector totals{}, intercepts{};
};

// Where much of u lies in the null space of a singular system, only the intercept can fit that part
// of y. This is the limit of C u as the shift vanishes, up to a factor; zero for other columns.
Matrix ones_in_null_space(const KernelFactor& factor, const Matrix& variances,
                          const Vector& roots) {
  Matrix along = roots.transpose();
  factor.apply(along);
  Matrix parts = (variances.array() == 0).select(along.replicate(1, variances.cols()), 0);
  for (Index c = 0; c < parts.cols(); ++c) {
    const double seen = variances.col(c).cwiseAbs().dot(along.col(0).cwiseAbs2());
    if (!(parts.col(c).squaredNorm() > factor.rounding() * seen)) parts.col(c).setZero();
  }
  factor.apply_transposed(parts);
  return parts;
}

// Mixed block elimination (Govaerts): the intercept leaves y before the solve, since C y and b C u
// can each be far larger than their difference. What rounding leaves of it is removed afterwards.
Solved solve_with(const KernelFactor& factor, const Matrix& variances, const Matrix& y,
                  const Vector& roots, bool fit_intercept) {
  const Index k = variances.cols();
  const auto solve = [&](Matrix columns) {
    factor.apply(columns);
    // With Cholesky's variances of one, a single column stays single until the end.
    if (factor.method != kCholesky)
      columns = variances.cwiseProduct(columns.replicate(1, k / columns.cols())).eval();
    factor.apply_transposed(columns);
    return Matrix(columns.replicate(1, k / columns.cols()));
  };
  if (!fit_intercept) return {solve(y), {}, {}, Vector::Zero(k)};
  const auto ratios = [](const Vector& above, const Vector& below) -> Vector {
    return (below.array() != 0).select(above.cwiseQuotient(below), 0);
  };
  Solved solved{{}, solve(roots.transpose())};
  solved.totals = product(roots, solved.of_ones);
  Matrix probes = solved.of_ones;
  if ((variances.array() == 0).any()) {
    const Matrix unseen = ones_in_null_space(factor, variances, roots);
    for (Index c = 0; c < k; ++c) {
      if (unseen.col(c).isZero(0)) continue;
      probes.col(c) = unseen.col(c);
      solved.totals[c] = 0;
    }
  }
  Matrix rest = y.replicate(1, k / y.cols());
  solved.intercepts =
      ratios(column_sums(Matrix(probes.cwiseProduct(rest))), product(roots, probes));
  add_product(-1, roots.transpose(), solved.intercepts, rest);
  solved.of_targets = solve(std::move(rest));
  const Vector corrections = ratios(product(roots, solved.of_targets), solved.totals);
  solved.of_targets -= solved.of_ones * corrections.asDiagonal();
  solved.intercepts += corrections;
  return solved;
}

// The diagonal of C less the intercept's part.
Matrix slack_of(const KernelFactor& factor, const Matrix& variances, const Solved& solved) {
  Matrix diagonals = factor.inverse_diagonals(variances);
  if (solved.of_ones.size())
    diagonals -= solved.of_ones.cwiseAbs2() * solved.totals.cwiseInverse().asDiagonal();
  return diagonals;
}

}  // namespace

Solution solve_kernel(const Data& data, const Model& model) {
  const WeightedTargets targets(data, model.fit_intercept);
  const Columns columns = columns_for(model, {}, Vector::Ones(1));
  const Matrix y = columns.from_targets(targets.y);
  Solution solution(data.n_samples(), y.cols());
  const auto put = [&](const Matrix& coef, const Vector& intercepts, const Indices& part) {
    put_columns(targets.roots.asDiagonal() * coef, part, solution.coef);
    put_columns(intercepts, part, solution.intercept);
  };
  if (const auto fit =
          solve_by_low_rank(data.x, targets.roots, columns.shifts, y, model.fit_intercept)) {
    put(fit->coef, fit->intercepts, index_range(y.cols()));
    solution.methods = kLowRank | kRefinement;
  } else {
    for_each_kernel_factor(
        data.x, targets.roots, columns.shifts, 16,
        [&](const KernelFactor& factor, const Indices& part) {
          const Matrix variances = factor.variances(take_columns(columns.shifts, part));
          const Solved solved = solve_with(factor, variances, take_columns(y, part), targets.roots,
                                           model.fit_intercept);
          put(solved.of_targets, solved.intercepts, part);
          for (size_t c = 0; c < part.size(); ++c)
            solution.is_rank_deficient[part[c]] = (variances.col(c).array() == 0).any();
          solution.methods |= factor.method;
        });
  }
  if (const Matrix& back = model.rotation.back; back.size()) {
    solution.coef = product(solution.coef, back);
    solution.intercept = product(solution.intercept, back);
    solution.methods |= kKronecker;
  }
  solution.intercept += targets.mean;
  solution.n_samples = {targets.n_samples};
  return require_finite(std::move(solution));
}

Matrix kernel_variances(const Data& data, const Model& model, const ArrayView& cross,
                        const Vector& self_values, bool include_noise) {
  require_estimable_noise(model, false);
  const Vector& shifts = model.rotation.shifts;
  require_proper_prior(model);
  const WeightedTargets targets(data, model.fit_intercept);
  const Vector& roots = targets.roots;
  const BadInput indefinite(
      "return_std needs a positive semi-definite kernel and an alpha above its rounding");
  Posterior summary(1, shifts.size());
  Matrix result(cross.rows, shifts.size());
  for_each_kernel_factor(
      data.x, roots, shifts, 4, [&](const KernelFactor& factor, const Indices& part) {
        const Vector own_shifts = take_columns(shifts, part);
        const Matrix variances = factor.variances(own_shifts);
        if (variances.minCoeff() <= 0) throw indefinite;
        const Solved solved = solve_with(factor, variances, take_columns(targets.y, part), roots,
                                         model.fit_intercept);
        if (!model.has_noise()) {
          // The weighted residuals are shift C y, and 1 - leverage is shift times the diagonal of
          // C.
          const Vector counted = (roots.array() > 0).cast<double>();
          put_columns(
              column_sums(solved.of_targets.cwiseAbs2()).cwiseProduct(own_shifts.cwiseAbs2()), part,
              summary.rss);
          put_columns(
              product(counted, slack_of(factor, variances, solved)).cwiseProduct(own_shifts), part,
              summary.residual_dof);
        }
        for (Index first = 0; first < cross.rows; first += kNewRows) {
          check_interrupt();
          const Index count = std::min(kNewRows, cross.rows - first);
          Matrix columns = roots.asDiagonal() * transpose_of(cross.middle_rows(first, count));
          Matrix own = self_values.segment(first, count).transpose().replicate(1, variances.cols());
          if (model.fit_intercept)
            own += (1 - product(columns.transpose(), solved.of_ones).array()).square().matrix() *
                   solved.totals.cwiseInverse().asDiagonal();
          factor.apply(columns);
          const Matrix terms = own.cwiseAbs();
          add_product(-1, Matrix(columns.cwiseAbs2()).transpose(), variances, own);
          if ((own.array() < -1e-6 * terms.array()).any()) throw indefinite;
          put_columns(own.cwiseMax(0) * own_shifts.cwiseInverse().asDiagonal(), part,
                      result.middleRows(first, count));
        }
      });
  summary.set_noise(model);
  summary.require_variances();
  result = summary.covariance.deviations(std::move(result)).cwiseAbs2();
  if (include_noise) result.rowwise() += summary.noise_variance;
  return result;
}

Matrix kernel_leave_one_out(const Data& data, bool fit_intercept, const Vector& alphas) {
  const WeightedTargets targets(data, fit_intercept);
  if (targets.n_samples < 2)
    throw BadInput(
        "leaving one row out gives an empty training fold: it needs two rows with a positive "
        "weight");
  const Index k = data.n_targets();
  Matrix squares(alphas.size(), k);
  for_each_kernel_factor(
      data.x, targets.roots, alphas, 4, [&](const KernelFactor& factor, const Indices& part) {
        const Matrix variances = factor.variances(take_columns(alphas, part));
        const Matrix slack = slack_of(
            factor, variances,
            solve_with(factor, variances, targets.y.leftCols(1), targets.roots, fit_intercept));
        for (Index a = 0; a < variances.cols(); ++a) {
          const Solved solved = solve_with(factor, variances.col(a).replicate(1, k), targets.y,
                                           targets.roots, fit_intercept);
          squares.row(part[a]) = column_sums(
              (slack.col(a).cwiseInverse().asDiagonal() * solved.of_targets).cwiseAbs2().eval());
          // An alpha lost in the kernel's rounding has no leave-one-out error to offer.
          if ((variances.col(a).array() == 0).any()) squares.row(part[a]).setConstant(kInfinity);
        }
      });
  return squares;
}

void require_proper_prior(const Model& model) {
  if (!model.has_proper_prior())
    throw BadInput(std::string("return_std would be infinite: ") + kImproperPrior);
}

}  // namespace ridgekit

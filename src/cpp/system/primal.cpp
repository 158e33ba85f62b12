#include "system/primal.hpp"

#include "factor/refinement.hpp"
#include "linalg/product.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "summary/other_targets.hpp"
#include "system/gradient.hpp"

namespace ridgekit {
namespace {

// What refinement reaches with sums in double-double, and in float64.
constexpr double kExactTolerance = 4 * kEpsilon, kRoundedTolerance = 1e-12;
// The contraction with a pivoted factor, whose dropped columns leave it unknown.
constexpr double kPivotedContraction = 1e-4;
// For a Woodbury factor, whose two digits a step reach that in six.
constexpr RoundedRules kWoodburyRules{kRoundedTolerance, 6};

// From rounded rows, an intercept gets a digit less than the coefficients, but they get at most two
// more for its sake.
constexpr double kInterceptShare = 0.1, kMostInterceptDemand = 100;

// The amplification of a QR factor up to which refinement can do without Q.
constexpr double kSeminormalLimit = 1e12;

// A change in the fitted values of this share of their terms is only the coefficients' rounding.
constexpr double kSettledFit = 4 * kEpsilon;

// A whole number of register tiles.
constexpr Index kLeverageRows = 240;

void move_by(const Moments& moments, const Matrix& step, Solution& solution) {
  solution.coef += step;
  add_product(-1, moments.mean().head(step.rows()).eval(), step, solution.intercept);
}

// Some problems on one factor.
class PrimalFit {
 public:
  PrimalFit(const Summary& summary, const Penalty& penalty, const Problems& problems,
            const Factor& factor, bool is_rounded)
      : summary_(summary),
        penalty_(penalty),
        problems_(problems),
        factor_(factor),
        is_rounded_(is_rounded),
        solution_(0, problems.size()) {
    solution_.methods = factor.method;
    solution_.rank = factor.rank;
    if (factor.is_singular()) solution_.is_rank_deficient.assign(problems.size(), true);
  }

  // From the coefficients that QR found.
  Solution finish(const Matrix& coefficients) {
    start_from(coefficients);
    if (rests_on_faint_prior()) settle_fitted_values();
    if (summary_.source() && affords_exact_sums(summary_, problems_))
      correct(true, kExactTolerance);
    return std::move(solution_);
  }

  // From the normal equations. Empty if refinement falls short of the accuracy of QR, or of the
  // rules of a factor that is only a `guide`.
  std::optional<Solution> solve(double direct_limit, const RoundedRules* guide) {
    const Matrix& mean = problems_.prior_mean;
    Matrix coef = right_sides();
    factor_.solve(problems_.shifts, coef);
    if (mean.size() && factor_.is_singular()) coef += factor_.unseen_part(mean);
    start_from(std::move(coef));
    if (guide) {
      const bool is_exact = !is_rounded_ && affords_exact_sums(summary_, problems_);
      solution_.methods |= is_rounded_ ? rounded_method() : kDual;
      const Refined refined = refine(
          contraction(), guide->tolerance, [&] { return with_intercepts(propose_step(is_exact)); },
          [&](bool) { take_step(); }, guide->most_steps);
      if (refined.has_diverged) return {};
      return std::move(solution_);
    }
    const double condition = factor_.condition(worst_shift());
    if (condition <= direct_limit) return std::move(solution_);
    if (rests_on_faint_prior()) settle_fitted_values();
    // QR's own triangle needs exact sums to show its worth.
    const bool is_exact = affords_exact_sums(summary_, problems_) ||
                          (factor_.is_orthogonal() && condition > kRefinementLimit);
    if (condition <= kRefinementLimit || factor_.is_orthogonal()) {
      correct(is_exact, kExactTolerance);
      return std::move(solution_);
    }
    const double tolerance = kEpsilon * std::sqrt(condition);
    if (!(correct(is_exact, tolerance) * contraction() <= tolerance)) return {};
    return std::move(solution_);
  }

 private:
  Matrix right_sides() const {
    const Moments& moments = summary_.moments();
    // A summary that has put off its Gram matrix has no products with Y either.
    if (moments.products.rows() < moments.n_features)
      return rounded_gradient(summary_, penalty_, problems_,
                              zeros(penalty_.size(), problems_.size()))
          .of_coef;
    Matrix sides = problems_.from_targets(moments.cross());
    if (problems_.prior_mean.size())
      sides += penalty_.times(problems_.prior_mean) * problems_.shifts.asDiagonal();
    return sides;
  }

  double worst_shift() const {
    const auto shifts = std::span(problems_.shifts.data(), problems_.size());
    return std::ranges::max(shifts, {}, [&](double shift) { return factor_.condition(shift); });
  }

  double contraction() const {
    if (is_rounded_) return rounded_contraction(factor_.condition(worst_shift()));
    return factor_.method == kPivotedQr ? kPivotedContraction
                                        : kEpsilon * factor_.amplification(worst_shift());
  }

  void start_from(Matrix coef) {
    solution_.coef = std::move(coef);
    if (!summary_.moments().is_centred) return;
    const auto intercepts = intercepts_for(summary_.moments(), problems_, solution_.coef);
    for (Index c = 0; c < problems_.size(); ++c) solution_.intercept[c] = intercepts[c].rounded();
  }

  // Returns its size, relative to the coefficients.
  double propose_step(bool is_exact) {
    const Moments& moments = summary_.moments();
    const Vector scales = moments.summed_squares.head(moments.n_features).cwiseSqrt();
    const auto sizes = [&](const Matrix& coef) -> Vector {
      return transpose_of(Matrix(scales.asDiagonal() * coef)).rowwise().blueNorm();
    };
    solution_.methods |= kRefinement;
    step_ = (is_exact ? exact_gradient : rounded_gradient)(summary_, penalty_, problems_,
                                                           solution_.coef);
    factor_.solve(problems_.shifts, step_.of_coef);
    if (!step_.of_coef.allFinite()) return kInfinity;
    if (units_.size() == 0)
      units_ = sizes(solution_.coef).cwiseMin(sizes(solution_.coef + step_.of_coef)).array() +
               std::numeric_limits<double>::min();
    return sizes(step_.of_coef).cwiseQuotient(units_).maxCoeff();
  }

  // An intercept far smaller than the terms that it sums needs more digits of the coefficients.
  double with_intercepts(double step) const {
    if (!summary_.moments().is_centred) return step;
    const Vector mean = summary_.moments().mean().head(step_.of_coef.rows()),
                 moves = product(mean, step_.of_coef).cwiseAbs(),
                 sizes = step_.intercept.cwiseAbs().array() + std::numeric_limits<double>::min();
    return std::clamp(kInterceptShare * moves.cwiseQuotient(sizes).maxCoeff(), step,
                      kMostInterceptDemand * step);
  }

  void take_step() {
    solution_.intercept = step_.intercept;
    move_by(summary_.moments(), step_.of_coef, solution_);
    // A step that takes away most of the intercept's terms would leave their rounding in it.
    const Vector means = summary_.moments().mean().head(solution_.coef.rows()).cwiseAbs();
    const Matrix excess = step_.of_coef.cwiseAbs() - 2 * solution_.coef.cwiseAbs();
    if (product(means, excess).maxCoeff() > 0) start_from(std::move(solution_.coef));
  }

  // Whether a prior below the rounding of the Gram matrix may be all that fixes some direction, as
  // between equal columns. QR's error there is epsilon times the condition, which leaves no digit.
  bool rests_on_faint_prior() const {
    const double shift = problems_.shifts[0];
    if (!summary_.source() || !factor_.is_orthogonal() || kEpsilon * factor_.condition(shift) < 1)
      return false;
    for (Index j = 0; j < penalty_.size(); ++j)
      if (const double prior = shift * penalty_.diagonal(j);
          prior > 0 && prior < penalty_.size() * kEpsilon * summary_.moments().summed_squares[j])
        return true;
    return false;
  }

  // Such an error passes back and forth between the strong and the weak directions, so every second
  // step seems to stall. In the energy norm, that of the fitted values, each one gains.
  void settle_fitted_values() {
    const Vector squares = Vector::NullaryExpr(penalty_.size(), [&](Index j) {
      return summary_.moments().summed_squares[j] + problems_.shifts[0] * penalty_.diagonal(j);
    });
    const auto propose = [&] {
      step_ = exact_gradient(summary_, penalty_, problems_, solution_.coef);
      const Matrix slope = step_.of_coef;
      factor_.solve(problems_.shifts, step_.of_coef);
      const Vector energies = column_sums(slope.cwiseProduct(step_.of_coef)),
                   terms = product(squares, Matrix(solution_.coef.cwiseAbs2()));
      if (!energies.allFinite()) return kInfinity;
      const auto is_open = energies.array() > kSettledFit * kSettledFit * terms.array();
      return std::sqrt(is_open.select(energies, 0).maxCoeff());
    };
    solution_.methods |= kRefinement;
    refine(1, 0, propose, [&](bool) { take_step(); });
  }

  // Returns the size of the last step.
  double correct(bool is_exact, double tolerance) {
    solution_.methods |= kRefinement;
    Solution before = solution_;
    const auto accept = [&](bool) {
      before = solution_;
      take_step();
    };
    const Refined refined = refine(
        contraction(), is_exact ? tolerance : kRoundedTolerance,
        [&] { return propose_step(is_exact); }, accept);
    if (refined.has_diverged) solution_ = std::move(before);
    return refined.last_step;
  }

  const Summary& summary_;
  const Penalty& penalty_;
  const Problems& problems_;
  const Factor& factor_;
  const bool is_rounded_;  // whether the factor is of rounded rows
  Solution solution_;
  Gradient step_;
  Vector units_;
};

}  // namespace

PrimalSystem::PrimalSystem(Summary summary, const Penalty& penalty, const Ladder::Rules& rules,
                           const std::optional<RoundedRules>& rounded)
    : summary_(std::move(summary)),
      penalty_(penalty),
      ladder_(summary_, penalty, rules),
      guide_(rounded.value_or(kWoodburyRules)) {
  if (summary_.moments().n_samples == 0) throw NoData();
}

PrimalSystem::PrimalSystem(Summary summary, const Penalty& penalty, const Ladder::Rules& rules,
                           std::unique_ptr<Rungs> rungs)
    : summary_(std::move(summary)), penalty_(penalty), ladder_(std::move(rungs), rules) {}

Solution PrimalSystem::fit(const DataRows& rows, const Problems& problems) {
  Summary targets = summarise_targets(summary_.moments(), rows, Extent::none);
  return fit_on(targets, problems);
}

bool PrimalSystem::needs_reflection(const Factor& factor, const Summary& targets,
                                    const Problems& problems) const {
  if (!factor.is_orthogonal() || !summary_.moments().has_gram()) return false;
  const double shift = problems.shifts[0];
  if (!targets.source() || factor.amplification(shift) > kSeminormalLimit) return true;
  // The summary's own targets are in its triangle, from which QR is quicker than many exact sums.
  return &targets == &summary_ && summary_.has_triangle() && !affords_exact_sums(targets, problems);
}

Solution PrimalSystem::fit_on(Summary& targets, const Problems& problems) {
  require_memory(3.0 * penalty_.size() * problems.size(), "the coefficients",
                 "fit fewer targets or alphas at a time");
  std::optional<Solution> solution;
  const auto fit_part = [&](const Ladder::Rung& rung, const Indices& part) {
    const bool is_all = std::ssize(part) == problems.size();
    const auto some = is_all ? std::nullopt : std::optional(problems.subset(part));
    const Problems& own = is_all ? problems : *some;
    if (!rung.coefficients && needs_reflection(rung.factor, targets, own)) return false;
    PrimalFit fit(targets, penalty_, own, rung.factor, summary_.moments().is_rounded);
    std::optional<Solution> found = rung.coefficients
                                        ? fit.finish(*rung.coefficients)
                                        : fit.solve(ladder_.rules().direct_limit,
                                                    summary_.is_provisional() ? &guide_ : nullptr);
    if (!found) return false;
    if (is_all) {
      solution = std::move(found);
      return true;
    }
    if (!solution) solution.emplace(penalty_.size(), problems.size());
    solution->put(*found, part);
    return true;
  };
  const auto use = [&](const Ladder::Rung& rung) {
    if (rung.factor.method != kTridiagonal || summary_.moments().is_rounded)
      return fit_part(rung, rung.columns);
    return std::ranges::all_of(split_by_refinement(rung, problems.shifts),
                               [&](const Indices& part) { return fit_part(rung, part); });
  };
  ladder_.climb(problems.shifts, use, &problems, &targets == &summary_ ? nullptr : &targets);
  if (!summary_.moments().has_gram()) solution->methods |= kElimination;
  solution->n_samples = {summary_.moments().n_samples};
  return std::move(*solution);
}

Vector PrimalSystem::leverages(double shift) {
  const Moments& moments = summary_.moments();
  const RowSource& source = *summary_.source();
  const Inverse inverse = std::move(inverses(Vector::Constant(1, shift))[0]);
  const double of_intercept = moments.is_centred ? 1 / moments.total_weight : 0;
  Vector leverages(source.n_rows);
  parallel_ranges(source.n_rows, 8, threads_for_pass(source, source.n_features),
                  [&](Index, Index begin, Index end) {
                    RowBlock block(source, kLeverageRows);
                    block.for_each(begin, end, [&](Index first) {
                      block.subtract(moments.origin);
                      block.subtract(moments.offset);
                      const Matrix forms = inverse.quadratic_forms(block.features());
                      for (Index i = 0; i < block.size(); ++i)
                        leverages[first + i] =
                            block.weight(i) > 0
                                ? std::min(block.weight(i) * (of_intercept + forms(i)), 1.0)
                                : 0;
                    });
                  });
  return leverages;
}

Solution PrimalSystem::shortest_equivalent(ConstMatrixRef coef) {
  Solution solution(0, coef.cols());
  solution.coef = coef;
  ladder_.make_exact();
  ladder_.climb(Vector::Zero(1), [&](const Ladder::Rung& rung) {
    if (rung.factor.is_singular())
      move_by(summary_.moments(), -rung.factor.unseen_part(coef), solution);
    return true;
  });
  return solution;
}

}  // namespace ridgekit

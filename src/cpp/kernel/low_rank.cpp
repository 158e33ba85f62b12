#include "kernel/low_rank.hpp"

#include "factor/refinement.hpp"
#include "kernel/kernel_matrix.hpp"
#include "kernel/kernel_rungs.hpp"
#include "linalg/product.hpp"
#include "linalg/row_operations.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

// A remainder further below zero than this share of the diagonal is not rounding.
constexpr double kMostNegativeRemainder = 1e-6;

// Keeps a solution of zero from giving 0 / 0.
constexpr double kLeastLength = 1e-150;

// The trace that the factor should leave out, and the most that it may, as shares of the shift.
// Each step of refinement shrinks the error by that share.
constexpr double kWantedContraction = 1e-6, kMostContraction = 1e-3;
// A tenth of the promise for a well-conditioned kernel.
constexpr double kLowRankTolerance = 1e-11;

// The ranks at which to ask whether the goal is within reach.
constexpr Index kFirstLook = 8, kLookInterval = 32;

// Grows rows L with L'L near S, reading one row of the kernel for each.
class PivotedFactor {
 public:
  PivotedFactor(const ArrayView& kernel, const Vector& roots, Index most_rows)
      : remaining(kernel.rows), kernel_(kernel), roots_(roots), rows_(most_rows, kernel.rows) {
    const auto* native = dynamic_cast<const KernelMatrix*>(kernel.lazy);
    remaining = native ? native->self_values()
                       : Vector::NullaryExpr(kernel.rows, [&](Index i) { return kernel(i, i); });
    remaining.array() *= roots.array().square();
  }

  // False once the largest remaining diagonal entry is at most `tolerance`.
  bool grow(double tolerance) {
    Index pivot;
    const Index rank = std::ssize(pivots), n = kernel_.rows;
    if (rank == rows_.rows() || !(remaining.maxCoeff(&pivot) > tolerance)) return false;
    check_interrupt();
    const double scale = 1 / std::sqrt(remaining[pivot]);
    const Vector amounts = rows_.col(pivot).head(rank);
    parallel_ranges(n, 64, threads_for(8.0 * n * (rank + 16)), [&](Index, Index begin, Index end) {
      auto row = rows_.row(rank).segment(begin, end - begin);
      kernel_.block(pivot, begin, 1, end - begin).copy_to(row.data(), n);
      row.array() *= roots_[pivot] * roots_.segment(begin, end - begin).array();
      for (Index first = 0; first < rank; first += 8)
        subtract_combination(amounts.data() + first, 1, &rows_(first, begin), n,
                             std::min<Index>(8, rank - first), end - begin, 1, row.data());
      row *= scale;
      remaining.segment(begin, end - begin) -= row.cwiseAbs2();
    });
    remaining[pivot] = 0;
    pivots.push_back(pivot);
    return true;
  }

  auto rows() { return rows_.topRows(std::ssize(pivots)); }

  Vector remaining;
  Indices pivots;

 private:
  ArrayView kernel_;
  const Vector& roots_;
  Matrix rows_;
};

// Until the trace of what is left is at most `goal`, or rounding. False if that looks out of reach.
bool grow_to(PivotedFactor& factor, double goal, Index most_rank, bool is_sure) {
  const double rounding = 32 * kEpsilon * factor.remaining.maxCoeff();
  double trace = factor.remaining.sum(), earlier = trace, early = trace;
  goal = std::max(goal, kEpsilon * trace);
  while (trace > goal && factor.grow(rounding)) {
    trace = factor.remaining.cwiseAbs().sum();
    const Index rank = std::ssize(factor.pivots);
    if (rank == most_rank) return false;
    if (rank == kFirstLook / 2) early = trace;
    if (is_sure || (rank != kFirstLook && rank % kLookInterval != 0)) continue;
    // The decay of a smooth kernel only slows, so a straight line gives a rank that is too low. The
    // first few pivots say little, and get more room.
    const double rate = rank == kFirstLook
                            ? std::log(early / trace) / (kFirstLook / 2)
                            : std::log(std::exchange(earlier, trace) / trace) / kLookInterval;
    const double room = rank == kFirstLook ? 10 : rank == kLookInterval ? 3 : 1;
    if (!(rate > 0 && rank + std::log(trace / goal) / rate < room * most_rank)) return false;
  }
  return true;
}

// Solves with L'L + shift I by Woodbury's identity. The intercept is eliminated by centring L and
// each right side, so that no term as large as u / shift arises and has to cancel.
class Woodbury {
 public:
  // It centres `low` in place.
  Woodbury(MatrixRef low, const KernelSystem& system, const Vector& shifts)
      : low_(low),
        roots_(system.roots),
        shifts_(shifts),
        averaging_(roots_ * (system.has_intercept / roots_.squaredNorm())),
        low_means_(product(low, averaging_.transpose())),
        gram_(zeros(low.rows(), low.rows())),
        // Together the inner factors take no more room than a dense one would.
        inner_(std::make_unique<KernelRungs>(gram_, Vector::Ones(low.rows())),
               {kInfinity, false,
                std::ssize(group_by_shift(shifts)) * gram_.size() <= low.cols() * low.cols()}) {
    add_product(-1, low_means_, roots_, low);
    add_product(1, low, low.transpose(), gram_, Part::upper);
  }

  Solution solve(Matrix b) {
    Solution solution(0, b.cols());
    solution.intercept = centre(b);
    Matrix amounts = product(low_, b);
    if (amounts.size())
      inner_.climb(shifts_, [&](const Ladder::Rung& rung) {
        Matrix own = take_columns(amounts, rung.columns);
        rung.factor.solve(take_columns(shifts_, rung.columns), own);
        put_columns(own, rung.columns, amounts);
        return true;
      });
    add_product(-1, low_.transpose(), amounts, b);
    add_product(-1, low_means_.transpose(), amounts, solution.intercept);
    b *= shifts_.cwiseInverse().asDiagonal();
    centre(b);
    solution.coef = std::move(b);
    return solution;
  }

 private:
  Vector centre(Matrix& columns) const {
    const Matrix means = product(averaging_, columns);
    add_product(-1, roots_.transpose(), means, columns);
    return means;
  }

  MatrixRef low_;
  const Vector &roots_, &shifts_;
  Vector averaging_;
  Matrix low_means_, gram_;
  Ladder inner_;
};

Eigen::ArrayXd lengths_of(const Matrix& columns) {
  return column_sums(columns.cwiseAbs2()).transpose().array().sqrt();
}

double greatest_share(const Matrix& part, const Matrix& whole) {
  return (lengths_of(part) / (lengths_of(whole) + kLeastLength)).maxCoeff<Eigen::PropagateNaN>();
}

}  // namespace

std::optional<Solution> solve_by_low_rank(const ArrayView& kernel, const KernelSystem& system,
                                          const Vector& shifts, const Matrix& y) {
  const Index most_rank = system.route.most_rank;
  if (most_rank == 0) return {};
  const Vector& roots = system.roots;
  const double least_shift = shifts.minCoeff();
  const auto* native = dynamic_cast<const KernelMatrix*>(kernel.lazy);
  PivotedFactor factor(kernel, roots, most_rank);
  const double whole_trace = factor.remaining.cwiseAbs().sum();
  const double unweighted_trace =
      (roots.array() > 0).select(factor.remaining.array().abs() / roots.array().square(), 0).sum();
  if (!grow_to(factor, kWantedContraction * least_shift, most_rank,
               native && native->rank_bound() < most_rank))
    return {};
  const double contraction =
      (factor.remaining.cwiseAbs().sum() + kEpsilon * whole_trace) / least_shift;
  if (!(contraction < kMostContraction)) return {};

  // A small share of eps cond(K + shift M^-1). Its least eigenvalue is at most the shift over the
  // greatest weight that the rank leaves out, so a few heavy rows must not loosen this.
  const Index rank = std::ssize(factor.pivots);
  Vector sorted = roots;
  std::nth_element(sorted.begin(), sorted.begin() + rank, sorted.end(), std::greater());
  const double rounding = 0.01 * kEpsilon * unweighted_trace / least_shift,
               tolerance = kLowRankTolerance + rounding * std::pow(sorted[rank], 2);
  Woodbury woodbury(factor.rows(), system, shifts);
  Solution fit = woodbury.solve(y), step(0, 0);
  double size = kInfinity;
  bool is_indefinite = false, is_accurate = false;
  const auto propose = [&] {
    const Matrix fitted =
        product(kernel, Matrix(roots.asDiagonal() * fit.coef)).rowwise() + fit.intercept;
    Matrix residuals = y - fit.coef * shifts.asDiagonal() - roots.asDiagonal() * fitted;
    // Woodbury's rounding, eps |residual| / shift, reaches the predictions through all of K. The
    // estimate is generous, so it gets the whole of eps cond.
    const double of_predictions = rounding * greatest_share(residuals, fitted);
    step = woodbury.solve(std::move(residuals));
    const Matrix moved = fit.coef + step.coef;
    // Only an indefinite kernel gives a larger step than the trace allows.
    is_indefinite = !(greatest_share(step.coef, moved) <= 10 * contraction + 1e-12);
    if (is_indefinite) return kInfinity;
    // The promise is on sqrt(M) x, where the error may all lie in the heaviest row.
    const double of_coef = greatest_share(step.coef, roots.asDiagonal() * moved);
    return size = roots.maxCoeff() * std::max(of_coef, of_predictions / contraction);
  };
  refine(contraction, tolerance, propose, [&](bool) {
    fit.coef += step.coef;
    fit.intercept += step.intercept;
    is_accurate = size * contraction <= tolerance;
  });
  if (is_indefinite || !is_accurate) return {};
  fit.methods = kLowRank | kRefinement;
  return fit;
}

std::pair<Indices, double> spanning_centres(const ArrayView& kernel) {
  require_memory(6.0 * kernel.rows * kernel.rows, "the kernel matrix of the centres",
                 "use a smaller n_centers");
  const Vector ones = Vector::Ones(kernel.rows);
  PivotedFactor factor(kernel, ones, kernel.rows);
  // Smaller pivots would be known to too few digits to serve as a prior.
  const double largest = factor.remaining.cwiseAbs().maxCoeff();
  while (factor.grow(64 * kEpsilon * largest * (1 + factor.pivots.size()))) continue;
  if (factor.remaining.minCoeff() < -kMostNegativeRemainder * largest || factor.pivots.empty())
    throw BadInput(
        "n_centers needs a positive semi-definite kernel that is not zero; use "
        "penalty=\"coefficients\" or an exact fit");
  return {factor.pivots,
          std::ssize(factor.pivots) < kernel.rows ? factor.remaining.cwiseAbs().maxCoeff() : 0};
}

}  // namespace ridgekit

#include "kernel/low_rank.hpp"

#include "factor/refinement.hpp"
#include "kernel/kernel_rungs.hpp"
#include "kernel/pivoted_kernel.hpp"
#include "linalg/product.hpp"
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

// From this many rows, a pass over K costs more than a factor that leaves out only this share of
// the shift. A sample of the rows then shows that what it leaves out does not matter.
constexpr Index kLeastSampledSize = 4000, kCheckedRows = 128;
constexpr double kSampledContraction = 1e-9;

// Until the trace of what is left is at most `goal`, or rounding. False if that looks out of reach.
bool grow_to(PivotedFactor& factor, double goal, Index most_rank, bool is_sure,
             bool has_dear_rows = false) {
  const double rounding = 32 * kEpsilon * factor.largest;
  double trace = factor.remaining.sum(), earlier = trace, early = 0;
  goal = std::max(goal, kEpsilon * factor.trace);
  while (trace > goal &&
         factor.grow(rounding, kLookInterval - factor.pivots.size() % kLookInterval)) {
    trace = factor.remaining.cwiseAbs().sum();
    const Index rank = std::ssize(factor.pivots);
    if (rank == most_rank) return false;
    if (rank == kFirstLook / 2) early = trace;
    if (is_sure || !((rank == kFirstLook && early > 0) || rank % kLookInterval == 0)) continue;
    // The decay of a smooth kernel only slows, so a straight line gives a rank that is too low. The
    // first few pivots say little, and get more room.
    const double rate = rank == kFirstLook
                            ? std::log(early / trace) / (kFirstLook / 2)
                            : std::log(std::exchange(earlier, trace) / trace) / kLookInterval;
    const double room = rank > kLookInterval ? 1 : rank == kFirstLook && !has_dear_rows ? 10 : 3;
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
        low_means_(system.has_intercept ? product(low, averaging_.transpose())
                                        : zeros(low.rows(), 1)),
        gram_(zeros(low.rows(), low.rows())),
        // Together the inner factors take no more room than a dense one would.
        inner_(std::make_unique<KernelRungs>(gram_, Vector::Ones(low.rows())),
               {kInfinity, false,
                std::ssize(group_by_shift(shifts)) * gram_.size() <= low.cols() * low.cols()}) {
    if (system.has_intercept) add_product(-1, low_means_, roots_, low);
    add_row_gram(low, gram_);
    mirror_upper(gram_);
  }

  // A lower bound on the greatest eigenvalue of L'L, by power iteration.
  double greatest_eigenvalue() const {
    Matrix whole = gram_, x = Matrix::Ones(gram_.rows(), 1);
    add_product(roots_.squaredNorm(), low_means_, low_means_.transpose(), whole);
    for (int step = 0; step < 4; ++step) x = product(whole, Matrix(x.normalized()));
    return x.norm();
  }

  // L'L x, with L as it was given.
  Matrix times(const Matrix& x) const {
    Matrix amounts = product(low_, x);
    add_product(1, low_means_, product(roots_, x), amounts);
    Matrix found = product(low_.transpose(), amounts);
    add_product(1, roots_.transpose(), product(low_means_.transpose(), amounts), found);
    return found;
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

// The lengths of (S - L'L) x, from a systematic sample of its rows. That matrix is semi-definite,
// so a row can be large only where its diagonal is, and half of the sample goes by that.
Eigen::ArrayXd left_out(const ArrayView& kernel, const Vector& roots, const Vector& remaining,
                        const Matrix& x, const Matrix& low_times_x) {
  const Vector diagonal = remaining.cwiseAbs().array() + kLeastLength,
               chances =
                   (diagonal.array() / diagonal.sum() + 1.0 / kernel.rows) * (kCheckedRows / 2);
  Indices sample;
  double passed = 0.5;
  for (Index i = 0; i < kernel.rows; ++i) {
    if ((passed += chances[i]) < 1) continue;
    sample.push_back(i);
    passed -= std::floor(passed);
  }
  const Matrix weighted = roots.asDiagonal() * x;
  Matrix misses(std::ssize(sample), x.cols());
  parallel_for(misses.rows(), threads_for(32.0 * kCheckedRows * kernel.rows), [&](Index s) {
    const Index i = sample[s];
    misses.row(s) =
        (roots[i] * product(kernel.middle_rows(i, 1).to_matrix(), weighted) - low_times_x.row(i)) /
        std::sqrt(std::min(chances[i], 1.0));
  });
  return lengths_of(misses);
}

}  // namespace

std::optional<Solution> solve_by_low_rank(const ArrayView& kernel, const KernelSystem& system,
                                          const Vector& shifts, const Matrix& y) {
  const Index most_rank = system.route.most_rank;
  if (most_rank == 0) return {};
  const Vector& roots = system.roots;
  const double least_shift = shifts.minCoeff();
  const MatrixTraits traits = kernel.traits();
  const Vector diagonal = kernel.diagonal();
  const double goal = kWantedContraction * least_shift;
  const bool is_sure = traits.rank_bound < most_rank;
  // A corner has no higher rank than the whole, and shows one that is too high for less.
  if (traits.has_dear_rows && !is_sure) {
    const Vector head = roots.head(most_rank);
    PivotedFactor corner(kernel.block(0, 0, most_rank, most_rank), diagonal.head(most_rank), head,
                         most_rank);
    if (!grow_to(corner, goal, most_rank, false, true)) return {};
  }
  PivotedFactor factor(kernel, diagonal, roots, most_rank);
  const double unweighted_trace = (roots.array() > 0).select(diagonal.cwiseAbs(), 0).sum();
  if (!grow_to(factor, goal, most_rank, is_sure, traits.has_dear_rows)) return {};
  const bool is_sampled = kernel.rows >= kLeastSampledSize && traits.is_semidefinite &&
                          are_even(roots) &&
                          grow_to(factor, kSampledContraction * least_shift, most_rank, true);
  const double contraction =
      (factor.remaining.cwiseAbs().sum() + kEpsilon * factor.trace) / least_shift;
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
  bool is_indefinite = false, is_accurate = false, reads_kernel = !is_sampled;
  const Vector inverse_roots = (roots.array() > 0).select(roots.cwiseInverse(), 0);
  const auto propose = [&] {
    Matrix fitted = reads_kernel ? product(kernel, Matrix(roots.asDiagonal() * fit.coef))
                                 : inverse_roots.asDiagonal() * woodbury.times(fit.coef);
    fitted.rowwise() += fit.intercept;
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
  const auto converges = [&] {
    is_accurate = false;
    refine(contraction, tolerance, propose, [&](bool) {
      fit.coef += step.coef;
      fit.intercept += step.intercept;
      is_accurate = size * contraction <= tolerance;
    });
    return is_accurate && !is_indefinite;
  };
  // What is left out moves x by at most its length over the shift. It may take a third of the
  // promise.
  const auto leaves_out_little = [&] {
    const double spread = roots.maxCoeff() * inverse_roots.maxCoeff(),
                 rounded =
                     kEpsilon * woodbury.greatest_eigenvalue() / (least_shift * spread * spread),
                 share = 3 * std::max(kLowRankTolerance, rounded) / roots.maxCoeff();
    return (left_out(kernel, roots, factor.remaining, fit.coef, woodbury.times(fit.coef)) <=
            share * shifts.transpose().array() * lengths_of(roots.asDiagonal() * fit.coef))
        .all();
  };
  if (!(is_sampled && converges() && leaves_out_little())) {
    reads_kernel = true;
    if (!converges()) return {};
  }
  fit.methods = kLowRank | kRefinement;
  return fit;
}

std::pair<Indices, double> spanning_centres(const ArrayView& kernel) {
  require_memory(6.0 * kernel.rows * kernel.rows, "the kernel matrix of the centres",
                 "use a smaller n_centers");
  const Vector ones = Vector::Ones(kernel.rows);
  PivotedFactor factor(kernel, kernel.diagonal(), ones, kernel.rows);
  // Smaller pivots would be known to too few digits to serve as a prior.
  const double largest = factor.largest;
  while (factor.grow(64 * kEpsilon * largest * (1 + factor.pivots.size()))) continue;
  if (factor.remaining.minCoeff() < -kMostNegativeRemainder * largest || factor.pivots.empty())
    throw BadInput(
        "n_centers needs a positive semi-definite kernel that is not zero; use "
        "penalty=\"coefficients\" or an exact fit");
  return {factor.pivots,
          std::ssize(factor.pivots) < kernel.rows ? factor.remaining.cwiseAbs().maxCoeff() : 0};
}

}  // namespace ridgekit

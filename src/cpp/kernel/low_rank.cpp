#include "kernel/low_rank.hpp"

#include "factor/ladder.hpp"
#include "kernel/kernel_matrix.hpp"
#include "linalg/cholesky.hpp"
#include "linalg/product.hpp"
#include "linalg/row_operations.hpp"
#include "linalg/triangular.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

// Keeps a solution of zero from giving 0 / 0.
constexpr double kLeastLength = 1e-150;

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
  double trace = factor.remaining.sum(), earlier = trace;
  goal = std::max(goal, kEpsilon * trace);
  while (trace > goal && factor.grow(rounding)) {
    trace = factor.remaining.cwiseAbs().sum();
    const Index rank = std::ssize(factor.pivots);
    if (rank == most_rank) return false;
    if (is_sure || rank % 32 != 0) continue;
    // The decay of a smooth kernel only slows, so a straight line gives a rank that is too low.
    const double rate = std::log(std::exchange(earlier, trace) / trace) / 32;
    if (!(rate > 0 && rank + std::log(trace / goal) / rate < (rank == 32 ? 3 : 1) * most_rank))
      return false;
  }
  return true;
}

}  // namespace

std::optional<LowRankFit> solve_by_low_rank(const ArrayView& kernel, const Vector& roots,
                                            const Vector& shifts, const Matrix& y,
                                            bool fit_intercept) {
  const Index n = kernel.rows;
  const double least_shift = shifts.minCoeff();
  if (n < 400 || least_shift == 0) return {};
  const auto* native = dynamic_cast<const KernelMatrix*>(kernel.lazy);
  // At this rank, the factor takes about half as long as a dense one.
  const Index most_rank = n / 8;
  PivotedFactor factor(kernel, roots, most_rank);
  const double whole_trace = factor.remaining.cwiseAbs().sum();
  const double unweighted_trace =
      (roots.array() > 0).select(factor.remaining.array().abs() / roots.array().square(), 0).sum();
  if (!grow_to(factor, 1e-6 * least_shift, most_rank, native && native->rank_bound() < most_rank))
    return {};
  const double contraction =
      (factor.remaining.cwiseAbs().sum() + kEpsilon * whole_trace) / least_shift;
  if (!(contraction < 1e-3)) return {};

  // The intercept is eliminated by centring the factor and each residual, so that no term as large
  // as u / shift arises and has to cancel.
  const Vector averaging = roots * (fit_intercept / roots.squaredNorm());
  const auto centre = [&](Matrix& columns) -> Vector {
    const Matrix means = product(averaging, columns);
    add_product(-1, roots.transpose(), means, columns);
    return means;
  };
  auto low = factor.rows();
  const Matrix low_means = product(low, averaging.transpose());
  add_product(-1, low_means, roots, low);
  Matrix gram = zeros(low.rows(), low.rows());
  add_product(1, low, low.transpose(), gram, Part::upper);
  const std::vector<Indices> groups = group_by_shift(shifts);
  // Woodbury's identity.
  const auto step_for = [&](Matrix b) -> std::optional<LowRankFit> {
    Vector intercepts = centre(b);
    Matrix amounts = product(low, b);
    for (const Indices& group : groups) {
      Matrix inner = gram, own = take_columns(amounts, group);
      inner.diagonal().array() += shifts[group[0]];
      if (!cholesky(inner)) return {};
      solve_factored(inner, own);
      put_columns(own, group, amounts);
    }
    add_product(-1, low.transpose(), amounts, b);
    add_product(-1, low_means.transpose(), amounts, intercepts);
    b *= shifts.cwiseInverse().asDiagonal();
    centre(b);
    return LowRankFit{std::move(b), std::move(intercepts)};
  };
  const auto lengths = [](const Matrix& columns) -> Eigen::ArrayXd {
    return column_sums(columns.cwiseAbs2()).transpose().array().sqrt();
  };
  // A small share of eps cond(K + shift M^-1). Its least eigenvalue is at most the shift over the
  // greatest weight that the rank leaves out, so a few heavy rows must not loosen this.
  Vector sorted = roots;
  std::nth_element(sorted.begin(), sorted.begin() + low.rows(), sorted.end(), std::greater());
  const double tolerance =
      1e-11 + 0.01 * kEpsilon * unweighted_trace * std::pow(sorted[low.rows()], 2) / least_shift;
  auto fit = step_for(y);
  if (!fit) return {};
  for (int round = 0; round < 4; ++round) {
    const Matrix fitted =
        product(kernel, Matrix(roots.asDiagonal() * fit->coef)).rowwise() + fit->intercepts;
    Matrix residuals = y - fit->coef * shifts.asDiagonal() - roots.asDiagonal() * fitted;
    // Woodbury's rounding, eps |residual| / shift, reaches the predictions through all of K. The
    // estimate is generous, so it gets the whole of eps cond.
    const bool keeps_predictions =
        (kEpsilon * unweighted_trace * roots.maxCoeff() / least_shift * lengths(residuals) <=
         100 * tolerance * lengths(fitted))
            .all();
    const auto step = step_for(std::move(residuals));
    if (!step) return {};
    fit->coef += step->coef;
    fit->intercepts += step->intercepts;
    const Eigen::ArrayXd moved = lengths(step->coef);
    // A larger step than the trace allows shows that the kernel is indefinite.
    if (!((moved / (lengths(fit->coef) + kLeastLength)).maxCoeff() <= 10 * contraction + 1e-12))
      return {};
    // The promise is on sqrt(M) x, where the error may all lie in the heaviest row.
    const double size =
        roots.maxCoeff() *
        (moved / (lengths(roots.asDiagonal() * fit->coef) + kLeastLength)).maxCoeff();
    if (keeps_predictions && size * contraction <= tolerance) return fit;
  }
  return {};
}

std::pair<Indices, double> spanning_centres(const ArrayView& kernel) {
  require_memory(6.0 * kernel.rows * kernel.rows, "the kernel matrix of the centres",
                 "use a smaller n_centers");
  const Vector ones = Vector::Ones(kernel.rows);
  PivotedFactor factor(kernel, ones, kernel.rows);
  // Smaller pivots would be known to too few digits to serve as a prior.
  const double largest = factor.remaining.cwiseAbs().maxCoeff();
  while (factor.grow(64 * kEpsilon * largest * (1 + factor.pivots.size()))) continue;
  if (factor.remaining.minCoeff() < -1e-6 * largest || factor.pivots.empty())
    throw BadInput(
        "n_centers needs a positive semi-definite kernel that is not zero; use "
        "penalty=\"coefficients\" or an exact fit");
  return {factor.pivots,
          std::ssize(factor.pivots) < kernel.rows ? factor.remaining.cwiseAbs().maxCoeff() : 0};
}

}  // namespace ridgekit

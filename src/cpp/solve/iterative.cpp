#include "solve/iterative.hpp"

#include "linalg/product.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "solve/penalty.hpp"
#include "sparse/sparse_design.hpp"

namespace ridgekit {
namespace {

constexpr Index kLargestDirectSide = 3000;
constexpr double kTolerance = 1e-10;
// Squared column norms this far from the typical one are out of scale.
constexpr double kUneven = 1e6;
constexpr int kMostSteps = 10'000;

using Column = Eigen::VectorXd;
using Operator = FunctionRef<void(const Column&, Column&)>;

MatrixRef as_matrix(Column& column) { return Matrix::Map(column.data(), column.size(), 1); }

Column inverse_of(const Column& diagonal) {
  return (diagonal.array() > 0).select(diagonal.cwiseInverse(), 0);
}

// The median of the positive entries.
double typical_of(const Column& values) {
  std::vector<double> positive;
  std::copy_if(values.data(), values.data() + values.size(), std::back_inserter(positive),
               [](double value) { return value > 0; });
  if (positive.empty()) return 1;
  std::ranges::nth_element(positive, positive.begin() + positive.size() / 2);
  return positive[positive.size() / 2];
}

// Of many minimisers, the steps lead to the shortest in the preconditioner's norm. So it is even
// over the columns that may be undetermined, except those that would stall the iteration.
Column preconditioner_for(const Column& diagonal, const Column& is_held) {
  const double typical = typical_of(diagonal);
  const auto is_ordinary = is_held.array() == 0 && diagonal.array() < kUneven * typical &&
                           diagonal.array() > typical / kUneven;
  return inverse_of(is_ordinary.select(typical, diagonal));
}

// Whether the true residual met the tolerance, both as it is and over the root of `diagonal`. The
// recurrence drifts from it, hence the restarts.
bool conjugate_gradients(Operator apply, const Column& diagonal, const Column& preconditioner,
                         const Column& right, Column& x) {
  const Column units = inverse_of(diagonal);
  const double plain_goal = (kTolerance * right).squaredNorm(),
               scaled_goal = (kTolerance * right).cwiseAbs2().dot(units);
  x.setZero(right.size());
  Column residual = right, image(right.size()), direction;
  const auto is_within = [&](double share) {
    return residual.squaredNorm() <= share * plain_goal &&
           residual.cwiseAbs2().dot(units) <= share * scaled_goal;
  };
  for (int steps = 0, restarts = 0; !is_within(1); ++restarts) {
    if (steps == kMostSteps || restarts == 4) return false;
    direction = residual.cwiseProduct(preconditioner);
    for (double size = residual.dot(direction); steps < kMostSteps && !is_within(0.5); ++steps) {
      check_interrupt();
      apply(direction, image);
      const double length = size / direction.dot(image), before = size;
      if (!(length > 0 && length < kInfinity)) break;
      x += length * direction;
      residual -= length * image;
      size = residual.cwiseAbs2().dot(preconditioner);
      direction = residual.cwiseProduct(preconditioner) + size / before * direction;
    }
    apply(x, image);
    residual = right - image;
  }
  return true;
}

// B = sqrt(M) (X - mean), by products alone.
class CentredDesign {
 public:
  explicit CentredDesign(const SparseDesign& design)
      : design_(design), roots_(design.weights.cwiseSqrt()), by_sample_(roots_.size()) {
    design.x().by_rows();
    design.x().by_columns();
  }

  void apply(const Column& w, Column& out) const {
    out.setConstant(roots_.size(), -design_.offset.dot(w));
    add_product(1, design_.x(), w, as_matrix(out));
    out.array() *= roots_.array();
  }

  void apply_transposed(const Column& r, Column& out) {
    by_sample_ = r.cwiseProduct(roots_);
    out = -by_sample_.sum() * design_.offset;
    add_product(1, ArrayView(design_.x()).transposed(), by_sample_, as_matrix(out));
  }

  // The diagonal of B diag(factors) B'.
  Column row_squares(const Column& factors) const {
    const Compressed& runs = design_.x().by_rows();
    Column squares = Column::Constant(roots_.size(), design_.offset.cwiseAbs2().dot(factors));
    for (Index i = 0; i < squares.size(); ++i)
      for (Index e = runs.starts[i]; e < runs.starts[i + 1]; ++e)
        squares[i] += runs.values[e] * (runs.values[e] - 2 * design_.offset[runs.indices[e]]) *
                      factors[runs.indices[e]];
    return squares.cwiseAbs().cwiseProduct(roots_.cwiseAbs2());
  }

  const Column& roots() const { return roots_; }

 private:
  const SparseDesign& design_;
  Column roots_, by_sample_;
};

}  // namespace

bool needs_iteration(const DataRows& rows) {
  return sparse_of(rows.data().x) && std::min(rows.n_rows, rows.n_features) > kLargestDirectSide;
}

Solution solve_iteratively(const DataRows& rows, const Semidefinite& prior, const Columns& columns,
                           bool fit_intercept) {
  const Index n = rows.n_rows, p = rows.n_features;
  require_memory((2.0 * columns.size() + 12) * (n + p), "the coefficients",
                 "fit fewer targets at a time");
  const SparseDesign design(rows, fit_intercept);
  const Moments& targets = design.of_targets;
  if (targets.n_samples == 0) throw NoData();
  CentredDesign centred(design);
  const Matrix y = columns.from_targets(design.centred_targets());
  const Column precisions = Column::NullaryExpr(p, [&](Index j) { return prior.diagonal(j); }),
               variances = precisions.cwiseInverse();
  const Column squares =
      (design.squares - targets.total_weight * design.offset.cwiseAbs2()).cwiseMax(0);
  const Column spreads = squares.cwiseProduct(variances);
  // In the dual, a column out of scale drowns all the others.
  const bool suits_dual = n < p && prior.is_diagonal() && prior.rank() == p &&
                          spreads.maxCoeff() < kUneven * typical_of(spreads);
  Solution solution(p, columns.size());
  solution.methods = kConjugateGradient;
  solution.n_samples = {targets.n_samples};
  Column by_sample, by_feature, deviation, unknown;
  for (Index c = 0; c < columns.size(); ++c) {
    const double shift = columns.shifts[c];
    const bool is_unique = shift > 0 && prior.rank() == p;
    Column right = y.col(c).cwiseProduct(centred.roots());
    if (columns.prior_mean.size()) {
      centred.apply(columns.prior_mean.col(c), by_sample);
      right -= by_sample;
    }
    // The tolerance is relative, and its square must not underflow.
    const double unit = std::max(right.cwiseAbs().maxCoeff(), 1e-300);
    right /= unit;
    bool is_converged = false;
    if (suits_dual && shift > 0) {
      const auto apply = [&](const Column& v, Column& out) {
        centred.apply_transposed(v, by_feature);
        if (!prior.is_identity()) by_feature.array() *= variances.array();
        centred.apply(by_feature, out);
        out += shift * v;
      };
      const Column diagonal = centred.row_squares(variances).array() + shift;
      is_converged = conjugate_gradients(apply, diagonal, inverse_of(diagonal), right, unknown);
      centred.apply_transposed(unknown, deviation);
      deviation.array() *= variances.array();
      if (is_converged) solution.methods |= kDual;
    }
    if (!is_converged) {
      const auto apply = [&](const Column& v, Column& out) {
        centred.apply(v, by_sample);
        centred.apply_transposed(by_sample, out);
        if (prior.is_diagonal())
          out += shift * precisions.cwiseProduct(v);
        else
          out += shift * Penalty(prior).times(Matrix(v));
      };
      centred.apply_transposed(right, by_feature);
      const Column diagonal = squares + shift * precisions;
      const Column is_held =
          is_unique ? Column::Ones(p) : Column(shift * prior.is_diagonal() * precisions);
      is_converged = conjugate_gradients(apply, diagonal, preconditioner_for(diagonal, is_held),
                                         by_feature, deviation);
      solution.is_rank_deficient[c] =
          diagonal.minCoeff() == 0 ||
          p - (shift > 0 ? prior.rank() : 0) > targets.n_samples - fit_intercept;
    }
    if (!is_converged) solution.methods |= kUnconverged;
    solution.coef.col(c) = unit * deviation;
  }
  if (columns.prior_mean.size()) solution.coef += columns.prior_mean;
  solution.intercept = columns.from_targets(targets.mean().head(rows.n_targets).eval()) -
                       product(Vector(design.origin + design.offset), solution.coef);
  return solution;
}

}  // namespace ridgekit

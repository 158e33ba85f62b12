#include "solve/iterative.hpp"

#include "linalg/product.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "solve/penalty.hpp"
#include "sparse/sparse_design.hpp"

namespace ridgekit {
namespace {

constexpr Index kLargestDirectSide = 3000;
constexpr double kTolerance = 1e-10;
constexpr int kMostSteps = 10'000;

using Column = Eigen::VectorXd;
using Operator = FunctionRef<void(const Column&, Column&)>;

MatrixRef as_matrix(Column& column) { return Matrix::Map(column.data(), column.size(), 1); }

// Whether the true residual met the tolerance. The recurrence drifts from it, hence the restarts.
bool conjugate_gradients(Operator apply, const Column& preconditioner, const Column& right,
                         Column& x) {
  const auto size_of = [&](const Column& r) {
    return std::pair{r.squaredNorm(), r.cwiseAbs2().dot(preconditioner)};
  };
  const auto [plain_goal, scaled_goal] = size_of(kTolerance * right);
  x.setZero(right.size());
  Column residual = right, image(right.size()), direction;
  for (int steps = 0, restarts = 0;; ++restarts) {
    auto [plain, scaled] = size_of(residual);
    if (plain <= plain_goal && scaled <= scaled_goal) return true;
    if (steps == kMostSteps || restarts == 4) return false;
    for (direction = residual.cwiseProduct(preconditioner);
         steps < kMostSteps && (plain > plain_goal / 2 || scaled > scaled_goal / 2); ++steps) {
      check_interrupt();
      apply(direction, image);
      const double length = scaled / direction.dot(image), before = scaled;
      if (!(length > 0 && length < kInfinity)) break;
      x += length * direction;
      residual -= length * image;
      std::tie(plain, scaled) = size_of(residual);
      direction = residual.cwiseProduct(preconditioner) + scaled / before * direction;
    }
    apply(x, image);
    residual = right - image;
  }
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

std::optional<Solution> solve_iteratively(const DataRows& rows, const Semidefinite& prior,
                                          const Columns& columns, bool fit_intercept) {
  const Index n = rows.n_rows, p = rows.n_features;
  require_memory((2.0 * columns.size() + 12) * (n + p), "the coefficients",
                 "fit fewer targets at a time");
  const SparseDesign design(rows, fit_intercept);
  const Moments& targets = design.of_targets;
  if (targets.n_samples == 0) return {};
  CentredDesign centred(design);
  const Matrix y = columns.from_targets(design.centred_targets());
  const Column precisions = Column::NullaryExpr(p, [&](Index j) { return prior.diagonal(j); }),
               variances = precisions.cwiseInverse();
  const Column squares =
      (design.squares - targets.total_weight * design.offset.cwiseAbs2()).cwiseMax(0);
  Solution solution(p, columns.size());
  solution.methods = kConjugateGradient;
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
    bool is_converged;
    if (n < p && is_unique && prior.is_diagonal()) {
      const auto apply = [&](const Column& v, Column& out) {
        centred.apply_transposed(v, by_feature);
        if (!prior.is_identity()) by_feature.array() *= variances.array();
        centred.apply(by_feature, out);
        out += shift * v;
      };
      is_converged = conjugate_gradients(
          apply, (centred.row_squares(variances).array() + shift).inverse(), right, unknown);
      centred.apply_transposed(unknown, deviation);
      deviation.array() *= variances.array();
      solution.methods |= kDual;
    } else {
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
      // Only without a preconditioner do the steps lead to the shortest of many minimisers.
      is_converged =
          conjugate_gradients(apply, is_unique ? Column(diagonal.cwiseInverse()) : Column::Ones(p),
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

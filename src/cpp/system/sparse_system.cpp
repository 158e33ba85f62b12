#include "system/sparse_system.hpp"

#include "linalg/blocks.hpp"
#include "linalg/product.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "system/sparse_plan.hpp"

namespace ridgekit {
namespace {

// The aim is this share of the noise, but no less than this share of the targets.
constexpr double kShareOfNoise = 1e-6, kShareOfTargets = 1e-13;

Moments checked_moments(const SparseSummary& sparse) {
  if (sparse.of_targets.n_samples == 0) throw NoData();
  return sparse.moments();
}

Matrix as_block(const Matrix& columns, Index n_rows, Index n_columns) {
  Matrix block = zeros(n_rows, block_width(n_columns));
  if (columns.size()) block.leftCols(n_columns) = columns;
  return block;
}

}  // namespace

SparseSystem::SparseSystem(const DataRows& rows, const Semidefinite& feature_prior,
                           bool fit_intercept)
    : sparse(rows, fit_intercept),
      prior(feature_prior),
      summary(rows, checked_moments(sparse)),
      roots(sparse.weights.cwiseSqrt()),
      precisions(Vector::NullaryExpr(rows.n_features, [&](Index j) { return prior.diagonal(j); })),
      squares(summary.moments().centred_squares().head(rows.n_features)),
      raw_squares(summary.moments().raw_squares.head(rows.n_features)),
      targets(roots.asDiagonal() * sparse.centred_targets()) {
  const Compressed& runs = sparse.x().by_rows();
  const Eigen::Array<bool, 1, Eigen::Dynamic> is_faint =
      sparse.squares.array() < kLeastSquare && precisions.array() == 0;
  for (Index i = 0, end = is_faint.any() ? rows.n_rows : 0; i < end; ++i)
    for (Index e = runs.starts[i]; e < runs.starts[i + 1]; ++e)
      if (is_faint[runs.indices[e]] && runs.values[e] * roots[i] != 0)
        throw out_of_range(rows.column_name(runs.indices[e]), "too small");
}

void SparseSystem::times(const Matrix& w, Matrix& out) const {
  out.setZero(roots.size(), w.cols());
  add_product(1, sparse.x(), w, out);
  scale_rows(roots, out, weighted_row_sum(sparse.offset, w), out);
}

void SparseSystem::transposed_times(Matrix& r, Matrix& out) const {
  const Vector total = weighted_row_sum(roots, r);
  scale_rows(roots, r, r);
  out.setZero(squares.size(), r.cols());
  add_product(1, ArrayView(sparse.x()).transposed(), r, out);
  add_outer(sparse.offset, -total, out);
}

Vector SparseSystem::row_squares(const Vector& factors) const {
  const Compressed& runs = sparse.x().by_rows();
  Vector sums = Vector::Constant(roots.size(), sparse.offset.cwiseAbs2().dot(factors));
  for (Index i = 0; i < sums.size(); ++i)
    for (Index e = runs.starts[i]; e < runs.starts[i + 1]; ++e)
      sums[i] += runs.values[e] * (runs.values[e] - 2 * sparse.offset[runs.indices[e]]) *
                 factors[runs.indices[e]];
  return sums.cwiseAbs().cwiseProduct(sparse.weights);
}

double SparseSystem::threshold() const {
  return rank_threshold(summary.moments().n_samples, squares.size());
}

double SparseSystem::promised_error() const {
  return ridgekit::promised_error(roots.size(), squares.size());
}

Vector SparseSystem::lost_features(double shift) const {
  return ((squares + shift * precisions).array() <= threshold() * threshold() * raw_squares.array())
      .cast<double>();
}

bool SparseSystem::has_firm_prior(double shift) const {
  return (shift * precisions.array() > threshold() * threshold() * raw_squares.array()).all();
}

Index SparseSystem::surplus_features(double shift) const {
  const Moments& moments = summary.moments();
  return (shift * precisions.array() <= threshold() * threshold() * raw_squares.array() &&
          squares.array() > 0)
             .count() -
         (moments.n_samples - moments.is_centred);
}

SparseProblem::SparseProblem(const SparseSystem& sparse_system, Problems some)
    : system(sparse_system),
      problems(std::move(some)),
      shift(problems.shifts[0]),
      start(as_block(problems.prior_mean, system.squares.size(), problems.size())),
      misfit(as_block(problems.from_targets(system.targets), system.roots.size(), problems.size())),
      target_norms(column_norms(misfit)),
      norms((system.squares + (problems.prior_mean.size() ? shift : 0) * system.precisions)
                .cwiseSqrt()) {
  if (!(shift * system.precisions.maxCoeff() < kGreatestSquare))
    throw out_of_range("alpha times the prior precision", "too large");
  if (problems.prior_mean.size() == 0) return;
  Matrix predicted;
  system.times(start, predicted);
  misfit -= predicted;
}

Vector SparseProblem::promise(const Matrix& coef) const {
  Matrix scaled;
  scale_rows(norms, coef, scaled);
  return system.promised_error() * (column_norms(scaled) + target_norms);
}

Vector SparseProblem::aim(const Vector& root_objectives) const {
  return (kShareOfNoise * root_objectives)
      .cwiseMax(kShareOfTargets * target_norms)
      .cwiseMin(system.promised_error() / 2 * target_norms);
}

double typical_of(const Vector& values) {
  std::vector<double> positive;
  std::copy_if(values.data(), values.data() + values.size(), std::back_inserter(positive),
               [](double value) { return value > 0; });
  if (positive.empty()) return 1;
  std::ranges::nth_element(positive, positive.begin() + positive.size() / 2);
  return positive[positive.size() / 2];
}

bool has_drowning_column(const Vector& spreads) {
  constexpr double kDrowningRatio = 1e6;
  // Whether the median of the positive ones lies below this.
  const double least = spreads.maxCoeff() / kDrowningRatio;
  return 2 * (spreads.array() > 0 && spreads.array() < least).count() >
         (spreads.array() > 0).count();
}

}  // namespace ridgekit

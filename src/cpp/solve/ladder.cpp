#include "solve/ladder.hpp"

#include "linalg/cholesky.hpp"
#include "linalg/product.hpp"
#include "linalg/qr.hpp"
#include "linalg/triangular.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "solve/pencil.hpp"

namespace ridgekit {
namespace {

// The tridiagonal form costs about as much as this many Cholesky factorisations.
constexpr size_t kFewShifts = 6;

// Takes from `groups` the shifts that the tridiagonal form serves.
void use_pencil(const Moments& moments, const Penalty& penalty, const Vector& shifts, double limit,
                std::vector<Indices>& groups,
                FunctionRef<void(const GramFactor&, const Indices&)> use) {
  const auto pencil = Pencil::reduce(moments, penalty, shifts[groups[groups.size() / 2][0]], limit);
  if (!pencil) return;
  for (const double rung : {std::min(kDirectLimit, limit), limit}) {
    Indices columns;
    const double worst = pencil->take_served(moments, penalty, shifts, rung, groups, columns);
    if (columns.empty()) continue;
    const Vector chosen = take_columns(shifts, columns);
    const auto apply_inverse = [&](MatrixRef b) { pencil->solve(chosen, b); };
    use({kTridiagonal, worst, apply_inverse}, columns);
  }
}

std::unique_ptr<ColumnBasis> basis_of_triangle(ConstMatrixRef triangle, const Vector& norms,
                                               const Moments& moments) {
  const double threshold = rank_threshold(moments.n_samples, moments.n_features);
  const double singular = 1 / (threshold * threshold);
  if (scaled_inverse_norm(triangle, norms, singular) < singular) return nullptr;
  // The basis judges one column at a time, which can overrate the least singular value by sqrt(p).
  for (double level = threshold;; level *= 2) {
    auto basis = std::make_unique<ColumnBasis>(transpose_of(triangle), norms, level);
    if (basis->rank() < triangle.rows()) return basis;
  }
}

// A rounded penalty annuls a direction only to its own rounding, and its root to far less. So the
// penalty's own rows show which directions it and the design both annul, and the root is made to
// annul those exactly. That changes the penalty by no more than its rounding.
void annul_common_null_space(Design& design, const Penalty& penalty, Matrix& root) {
  const Moments& moments = design.moments();
  const Index p = moments.n_features;
  const Vector squares = moments.raw_squares.head(p),
               diagonal = Vector::NullaryExpr(p, [&](Index j) { return penalty.diagonal(j); });
  // At this shift, no column of the design hides the penalty's.
  const double shift = (diagonal.array() > 0).select(squares.cwiseQuotient(diagonal), 0).maxCoeff();
  if (!(shift > 0 && shift * diagonal.maxCoeff() < kGreatestSquare)) return;
  Matrix stacked = design.triangle().r.topLeftCorner(p, p);
  absorb_rows(Matrix(Matrix::NullaryExpr(p, p,
                                         [&](Index i, Index j) {
                                           return diagonal[i] > 0 ? std::sqrt(shift / diagonal[i]) *
                                                                        penalty(i, j)
                                                                  : 0;
                                         })),
              stacked);
  if (const auto basis =
          basis_of_triangle(stacked, (squares + shift * diagonal).cwiseSqrt(), moments))
    basis->impose_dependence(root);
}

}  // namespace

std::vector<Indices> group_by_shift(const Vector& shifts) {
  Indices order = index_range(shifts.size());
  std::vector<Indices> groups;
  if ((shifts.array() == shifts[0]).all()) {
    groups.push_back(std::move(order));
    return groups;
  }
  std::ranges::stable_sort(order, {}, [&](Index c) { return shifts[c]; });
  for (const Index c : order) {
    if (groups.empty() || shifts[groups.back()[0]] != shifts[c]) groups.emplace_back();
    groups.back().push_back(c);
  }
  return groups;
}

double rank_limit(const Moments& moments, const Penalty& penalty, double shift) {
  double least_share = 1;
  for (Index j = 0; j < moments.n_features; ++j) {
    const double prior = shift * penalty.diagonal(j), squares = moments.summed_squares[j] + prior;
    if (!(prior < 1e305)) throw out_of_range("alpha times the prior precision", "too large");
    if (squares < kLeastSquare) return 0;
    if (moments.raw_squares[j] > moments.summed_squares[j])
      least_share = std::min(least_share, squares / (moments.raw_squares[j] + prior));
  }
  const double margin = 8 * rank_threshold(moments.n_samples, moments.n_features);
  return least_share / (margin * margin);
}

std::optional<CholeskyFactor> checked_cholesky(const Moments& moments, const Penalty& penalty,
                                               double shift, double limit) {
  const Index p = moments.n_features;
  limit = std::min(limit, rank_limit(moments, penalty, shift));
  if (limit < 1) return {};
  Matrix r = uninitialised(p, p);
  ArrayView(moments.gram()).copy_to(r.data(), p);
  penalty.add_to(shift, r);
  Vector scales(p);
  for (Index j = 0; j < p; ++j) scales[j] = moments.summed_squares[j] + shift * penalty.diagonal(j);
  scales = scales.cwiseSqrt();
  const double condition = cholesky_with_condition(r, scales, std::min(limit, kDirectLimit));
  if (!(condition <= limit)) return {};
  return CholeskyFactor{std::move(r), condition};
}

std::vector<Indices> for_each_gram_factor(
    const Moments& moments, const Penalty& penalty, const Vector& shifts, double limit,
    FunctionRef<void(const GramFactor&, const Indices&)> use) {
  std::vector<Indices> groups = group_by_shift(shifts);
  if (groups.size() > kFewShifts) use_pencil(moments, penalty, shifts, limit, groups, use);
  std::erase_if(groups, [&](const Indices& group) {
    const auto factor = checked_cholesky(moments, penalty, shifts[group[0]], limit);
    if (!factor) return false;
    const auto apply_inverse = [&](MatrixRef b) { solve_factored(factor->r, b); };
    use({kCholesky, factor->condition, apply_inverse}, group);
    return true;
  });
  return groups;
}

QrFactor::QrFactor(Design& design, const Penalty& penalty, double shift, ConstMatrixRef right_sides,
                   const Matrix& prior_mean) {
  const Moments& moments = design.moments();
  const Index p = moments.n_features;
  raw_norms.resize(p);
  Indices faint;
  for (Index j = 0; j < p; ++j) {
    const double prior = shift * penalty.diagonal(j);
    if (moments.summed_squares[j] + prior < kLeastSquare) faint.push_back(j);
    raw_norms[j] = std::sqrt(moments.raw_squares[j] + prior);
  }
  if (design.source()) require_constant(*design.source(), moments, faint);
  for (const Index j : faint)
    if (!design.source() && moments.summed_squares[j] > 0)
      throw out_of_range("column " + std::to_string(j) + " of X", "too small");
  system = uninitialised(p, p + right_sides.cols());
  system.leftCols(p) = design.triangle().r.topLeftCorner(p, p);
  system.rightCols(right_sides.cols()) = right_sides;
  if (shift == 0) return;
  Matrix root = penalty.root();
  if (penalty.has_rounded_null_space()) annul_common_null_space(design, penalty, root);
  Matrix prior_rows = zeros(root.rows(), system.cols());
  prior_rows.leftCols(p) = std::sqrt(shift) * root;
  if (prior_mean.size())
    add_product(1, prior_rows.leftCols(p), prior_mean, prior_rows.rightCols(prior_mean.cols()));
  absorb_rows(prior_rows, system);
}

double QrFactor::condition() const {
  Vector squares = Vector::Zero(system.rows());
  for (Index i = 0; i < system.rows(); ++i) squares += triangle().row(i).cwiseAbs2();
  return std::sqrt(system.rows() * scaled_inverse_norm(triangle(), squares.cwiseSqrt(), 0));
}

std::unique_ptr<ColumnBasis> basis_if_deficient(const QrFactor& factor, const Moments& moments) {
  return basis_of_triangle(factor.triangle(), factor.raw_norms, moments);
}

bool Convergence::is_done_after(double step) {
  const bool stalls = !(step < previous_ / 2);
  previous_ = step;
  return stalls || step * std::max(contraction_, step) <= tolerance_;
}

}  // namespace ridgekit

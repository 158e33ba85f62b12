#include "system/row_space.hpp"

#include "data/shifted_rows.hpp"
#include "data/subset.hpp"
#include "factor/ladder.hpp"
#include "linalg/cholesky.hpp"
#include "linalg/column_basis.hpp"
#include "linalg/product.hpp"
#include "linalg/qr.hpp"
#include "linalg/triangular.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "summary/data_rows.hpp"
#include "summary/summary.hpp"
#include "system/dual.hpp"

namespace ridgekit {
namespace {

// Differences from one row have about n times the condition of centred rows, at no loss.
constexpr double kRowGramLimit = 100 * kDirectLimit;

// The dual's rows are weighted, and a light one keeps its digits among them up to this ratio.
constexpr double kMostWeightRatio = 100;

DualSystem::Reduction& reduction_for(DualSystem& system, const Model& model) {
  return system.reduction(model.rotation.shifts.maxCoeff() > 0);
}

// Whether the dual's reduced rows span just what the row space must.
bool spans_alike(DualSystem& system, const Model& model) {
  if (model.feature_prior.rank() < model.feature_prior.size()) return false;
  const auto& [features, reduced] = reduction_for(system, model);
  const Vector& weights = features.sample_weights();
  return reduced && weights.maxCoeff() <= kMostWeightRatio * weights.minCoeff();
}

// The dual's reduced rows, with each feature times its scale.
Matrix reduced_rows(const FeatureRows& features, const Vector& scales) {
  Matrix rows = uninitialised(features.n_features, features.n_rows);
  RowBlock block(features, 64);
  block.for_each(0, features.n_rows, [&](Index first) {
    ArrayView(block.rows()).transposed().copy_to(&rows(0, first), rows.cols());
  });
  rows.array().rowwise() *= scales.array();
  return rows;
}

// Orthonormal rows that span these. Pivoted reflections keep each feature's own digits if the large
// ones come first.
Matrix graded_basis(const Matrix& rows) {
  const Vector sizes = column_sums(rows.cwiseAbs2());
  Indices order = index_range(rows.cols());
  std::ranges::stable_sort(order, {}, [&](Index j) { return -sizes[j]; });
  const ColumnBasis reflections(take_columns(rows, order), Vector::Zero(rows.rows()), 0);
  Matrix sorted = Matrix::Identity(reflections.rank(), rows.cols()), basis = sorted;
  reflections.rotate_rows_back(sorted);
  put_columns(sorted, order, basis);
  return basis;
}

}  // namespace

RowSpace::RowSpace(const Data& wide, const Model& wide_model, Basis need, DualSystem* solved)
    : data(wide), model(wide_model) {
  const Index n = wide.n_samples(), p = wide.n_features();
  wide.check_all();
  const Vector is_complete = DataRows({wide.x, {}, {}, {}, wide.omit_nan}).all_weights();
  const Matrix weights = wide.entry_weights(0, n);
  Indices used;
  for (Index i = 0; i < n; ++i)
    if (is_complete[i] > 0 && weights.row(i).maxCoeff() > 0) used.push_back(i);
  DualSystem* const lender = solved && spans_alike(*solved, model) ? solved : nullptr;
  if (lender) used = reduction_for(*lender, model).features.samples();
  if (used.empty()) throw NoData();
  origin.setZero(p);
  if (model.fit_intercept) {
    wide.x.middle_rows(used[0], 1).copy_to(origin.data(), p);
    used.erase(used.begin());
  }
  scales.setZero(p);
  for (Index j = 0; j < p; ++j) {
    const double precision = model.feature_prior.diagonal(j);
    if (precision > 0)
      scales[j] = 1 / std::sqrt(precision);
    else
      free_features_.push_back(j);
  }
  const Matrix coordinates = find_coordinates(used, wide, need, lender);

  const Index rank = coordinates.cols(), n_free = std::ssize(free_features_);
  x_ = zeros(n, rank + n_free);
  put_rows(coordinates, used, x_.leftCols(rank));
  for (Index f = 0; f < n_free; ++f)
    wide.x.column(free_features_[f]).copy_to(&x_(0, rank + f), x_.cols());
  for (Index i = 0; i < n; ++i)
    if (is_complete[i] == 0) x_.row(i).setConstant(kNaN);
  data.x = x_;
  data.x_origin = nullptr;  // it has an entry for each wide column
  if (model.prior_mean.size()) {
    y_ = wide.y.to_matrix();
    for (Index t = 0; t < y_.cols() && model.fit_intercept; ++t) {
      const auto seen = std::ranges::find_if(used, [&](Index i) { return !std::isnan(y_(i, t)); });
      if (seen != used.end()) y_.col(t).array() -= double{y_(*seen, t)};
    }
    add_product(-1, ShiftedRows(wide.x, origin), model.prior_mean, y_);
    data.y = y_;
    model.prior_mean.resize(0, 0);
  }
  Vector precisions = Vector::Ones(x_.cols());
  precisions.tail(n_free).setZero();
  model.feature_prior = Semidefinite(x_.cols()).scaled(precisions);
}

Matrix RowSpace::find_coordinates(const Indices& spanning, const Data& wide, Basis need,
                                  DualSystem* lender) {
  const Subset subset = Subset::of_rows(wide, spanning);
  const ShiftedRows shifted(subset.data.x, origin, &scales);
  const ArrayView rows = shifted;
  const Index n = rows.rows;
  // Rows that span nothing keep one coordinate of zeros, so that the narrow design is not empty.
  basis = zeros(1, rows.cols);
  if (n == 0) return Matrix(0, 1);
  DualSystem::Reduction* const dual = lender ? &reduction_for(*lender, model) : nullptr;
  const DataRows features({rows.transposed(), {}});
  std::optional<Summary> own;
  Summary& summary = dual ? dual->system->summary() : own.emplace(features, false);
  const GramRoot root(summary, kRowGramLimit, dual ? &dual->system->ladder() : nullptr);
  const Matrix& r = root.r;
  has_independent_rows = root.condition < kInfinity;
  const auto coordinates_of_root = [&]() -> Matrix {
    if (!dual) return transpose_of(r);
    const Matrix of_samples =
        dual->features.sample_weights().cwiseInverse().asDiagonal() *
        take_rows(dual->features.expand(r.transpose()), dual->features.samples());
    if (!model.fit_intercept) return of_samples;
    return of_samples.bottomRows(n).rowwise() - of_samples.row(0);
  };
  if (need == Basis::unwanted) return coordinates_of_root();

  require_memory(4.0 * n * rows.cols, "the posterior of this wide problem",
                 "use solve, which needs no basis of the rows");
  Matrix whole = dual ? reduced_rows(dual->features, scales) : rows.to_matrix();
  if (root.condition <= kDirectLimit) {
    basis = std::move(whole);
    solve_upper_transposed(r, basis);
    return coordinates_of_root();
  }
  const ColumnBasis independent(transpose_of(r), summary.moments().raw_squares.head(n).cwiseSqrt(),
                                rank_threshold(n, rows.cols));
  if (independent.rank() == 0) return zeros(n, 1);
  // Rows may look dependent only because a few features are far larger than the others.
  const double dropped = std::pow(rank_threshold(n, rows.cols), 2) * r.squaredNorm(),
               shift = model.rotation.shifts.minCoeff();
  if (independent.rank() < n && shift > 0 && dropped > kEpsilon * shift) {
    basis = graded_basis(whole);
  } else {
    basis = take_rows(whole, independent.basis());
    solve_upper_transposed(independent.triangle(), basis);
    // Orthogonal to epsilon times the condition so far, and to epsilon after a second pass.
    solve_upper_transposed(triangle_of(basis.transpose()), basis);
  }
  return product(dual ? rows : ArrayView(whole), basis.transpose());
}

Matrix RowSpace::lift(ConstMatrixRef rows) const {
  Matrix lifted = product(rows.leftCols(basis.rows()), basis);
  lifted.array().rowwise() *= scales.array();
  put_columns(rows.rightCols(std::ssize(free_features_)), free_features_, lifted);
  return lifted;
}

}  // namespace ridgekit

#include "system/row_space.hpp"

#include "data/shifted_rows.hpp"
#include "data/subset.hpp"
#include "factor/cholesky_factor.hpp"
#include "linalg/cholesky.hpp"
#include "linalg/column_basis.hpp"
#include "linalg/product.hpp"
#include "linalg/triangular.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "summary/data_rows.hpp"
#include "summary/summary.hpp"
#include "system/dual.hpp"
#include "system/graded_rows.hpp"

namespace ridgekit {
namespace {

// Differences from one row have about n times the condition of centred rows, at no loss.
constexpr double kRowGramLimit = 100 * kDirectLimit;

// More null rows than this are combined, since there may be nearly as many as features.
constexpr Index kMostNullRows = 32;

DualSystem::Reduction& reduction_for(DualSystem& system, const Model& model) {
  return system.reduction(model.rotation.shifts.maxCoeff() > 0);
}

// Whether the dual's reduced rows span just what the row space must.
bool spans_alike(DualSystem& system, const Model& model) {
  return model.feature_prior.rank() == model.feature_prior.size() &&
         reduction_for(system, model).system;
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

}  // namespace

RowSpace::RowSpace(const Data& wide, const Model& wide_model, Basis need, DualSystem* solved)
    : data(wide), model(wide_model) {
  const Index n = wide.n_samples(), p = wide.n_features();
  if (need == Basis::wanted && model.rotation.shifts.maxCoeff() == 0)
    model.feature_prior = Semidefinite(p);
  wide.check_all();
  const Vector is_complete = DataRows({wide.x, {}, {}, {}, wide.omit_nan}).all_weights();
  const Matrix weights = wide.entry_weights(0, n);
  Indices used;
  for (Index i = 0; i < n; ++i)
    if (is_complete[i] > 0 && weights.row(i).maxCoeff() > 0) used.push_back(i);
  if (solved && spans_alike(*solved, model))
    used = reduction_for(*solved, model).features.samples();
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
  const Matrix coordinates = find_coordinates(used, wide, need, solved);

  const Index rank = coordinates.cols(), n_free = std::ssize(free_features_);
  x_ = zeros(n, rank + n_free);
  put_rows(coordinates, used, x_.leftCols(rank));
  for (Index f = 0; f < n_free; ++f)
    wide.x.column(free_features_[f]).copy_to(&x_(0, rank + f), x_.cols());
  for (Index i = 0; i < n; ++i)
    if (is_complete[i] == 0) x_.row(i).setConstant(kNaN);
  data.x = x_;
  // Only the free features are still columns of X, whose rank is judged with their origin.
  if (wide.x_origin) {
    x_origin_.setZero(x_.cols());
    x_origin_.tail(n_free) = take_columns(*wide.x_origin, free_features_);
    data.x_origin = &x_origin_;
  }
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
                                  DualSystem* solved) {
  const Subset subset = Subset::of_rows(wide, spanning);
  const ShiftedRows shifted(subset.data.x, origin, &scales);
  const ArrayView rows = shifted;
  const Index n = rows.rows;
  // Rows that span nothing keep one coordinate of zeros, so that the narrow design is not empty.
  basis = zeros(1, rows.cols);
  if (n == 0) return Matrix(0, 1);
  DualSystem::Reduction* const dual =
      solved && spans_alike(*solved, model) ? &reduction_for(*solved, model) : nullptr;
  const DataRows features({rows.transposed(), {}});
  std::optional<Summary> own;
  const auto summarised = [&]() -> Summary& {
    return dual ? dual->system->summary() : own.emplace(features, false);
  };
  // From the coordinates of the rows that were summarised, in a column for each.
  const auto of_spanning = [&](const Matrix& coordinates) -> Matrix {
    if (!dual) return transpose_of(coordinates);
    const Matrix of_samples =
        dual->features.sample_weights().cwiseInverse().asDiagonal() *
        take_rows(dual->features.expand(coordinates.transpose()), dual->features.samples());
    if (!model.fit_intercept) return of_samples;
    return of_samples.bottomRows(n).rowwise() - of_samples.row(0);
  };
  if (need == Basis::unwanted) {
    const GramRoot root(summarised(), kRowGramLimit, dual ? &dual->system->ladder() : nullptr);
    has_independent_rows = root.condition < kInfinity;
    return of_spanning(root.r);
  }

  require_memory(4.0 * n * rows.cols, "the posterior of this wide problem",
                 "use solve, which needs no basis of the rows");
  const double shift = model.rotation.shifts.minCoeff();
  Matrix whole = dual ? reduced_rows(dual->features, scales) : rows.to_matrix();
  const Vector level = wide.x_origin && model.fit_intercept ? origin + *wide.x_origin : origin,
               own_norms = column_sums(whole.cwiseAbs2()).cwiseSqrt(),
               raw_norms =
                   (own_norms.cwiseAbs2() + (dual ? dual->features.sample_weights().sum() : n) *
                                                level.cwiseProduct(scales).cwiseAbs2())
                       .cwiseSqrt();
  // Among columns that are not alike, the basis would hide what is undetermined.
  const bool needs_null = shift == 0 && !are_alike(own_norms, raw_norms);
  // The dual has a triangle only after Cholesky has failed, and its rows are combinations of these.
  const auto has_failed = [&] {
    auto& reduced = reduction_for(*solved, model).system;
    return reduced && reduced->summary().has_triangle();
  };
  if (!needs_null && !(solved && has_failed())) {
    const Semidefinite identity(n);
    Ladder fresh(summarised(), Penalty(identity), {kDirectLimit, false, false});
    const Factor* const factor = (dual ? dual->system->ladder() : fresh).cholesky(0);
    if (factor && factor->condition(0) <= kDirectLimit) {
      Matrix r = static_cast<const CholeskyFactor*>(factor)->r;
      zero_below_diagonal(r);
      basis = std::move(whole);
      solve_upper_transposed(r, basis);
      return of_spanning(r);
    }
  }
  if (dual) {
    whole = {};
    const ReducedDual::Basis& lent = dual->system->basis_at(shift);
    return of_spanning(graded_coordinates(lent.columns, lent.raw_sizes, n));
  }
  // Where the prior damps rounding, a column is judged against its own size, not its mean's.
  const double threshold = rank_threshold(n, rows.cols);
  const ColumnBasis columns(transpose_of(std::exchange(whole, {})),
                            shift > 0 ? own_norms : raw_norms, threshold);
  Matrix coordinates = graded_coordinates(columns, raw_norms, n);
  // A target that lacks some rows must not take the others' rounding for a direction.
  for (auto row : coordinates.rowwise())
    row = (row.array().abs() > kEpsilon * row.norm() * std::sqrt(double(n))).select(row, 0);
  return of_spanning(coordinates);
}

// With a column for each row. It also finds the basis and the null rows.
Matrix RowSpace::graded_coordinates(const ColumnBasis& columns, const Vector& raw_norms, Index n) {
  const Index rank = columns.rank();
  if (model.rotation.shifts.minCoeff() == 0) {
    null = columns.null_rows(raw_norms, kMostNullRows);
    *null *= scales.asDiagonal();
  }
  Matrix coordinates = zeros(std::max<Index>(rank, 1), n);
  if (rank == 0) return coordinates;
  basis = graded_rows(columns);
  const DataRows features({basis.transpose(), {}});
  Summary summary(features, false);
  const Matrix r = GramRoot(summary, kVarianceLimit).r;
  solve_upper_transposed(r, basis);
  coordinates.leftCols(rank) = r;
  columns.rotate_rows_back(coordinates);
  return coordinates;
}

Matrix RowSpace::lift(ConstMatrixRef rows) const {
  Matrix lifted = product(rows.leftCols(basis.rows()), basis);
  lifted.array().rowwise() *= scales.array();
  put_columns(rows.rightCols(std::ssize(free_features_)), free_features_, lifted);
  return lifted;
}

}  // namespace ridgekit

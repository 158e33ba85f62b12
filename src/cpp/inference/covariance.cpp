#include "inference/covariance.hpp"

#include "data/centred_parts.hpp"
#include "data/shifted_rows.hpp"
#include "linalg/product.hpp"
#include "model/problems.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "summary/moments.hpp"

namespace ridgekit {
namespace {

// A component along an undetermined direction counts from this share of its terms.
constexpr double kNoticeable = 1e-8;
// The same for a float32 row, whose rounding alone would pass that.
constexpr double kNoticeableInSingle = 1e-6;

// `outside` and `whole` are the squared lengths of each vector.
void add_unseen(const Vector& outside, const Vector& whole, const Vector& prior,
                MatrixRef variances) {
  for (Index i = 0; i < variances.rows(); ++i)
    for (Index c = 0; c < variances.cols(); ++c)
      if (prior[c] < kInfinity || outside[i] > kNoticeable * kNoticeable * whole[i])
        variances(i, c) += outside[i] * prior[c];
}

Matrix with_ones(const Matrix& x, const Vector& origin) {
  Matrix z(x.rows(), x.cols() + 1);
  z.leftCols(x.cols()) = x.rowwise() - origin;
  z.rightCols(1).setOnes();
  return z;
}

// With a dual, `x` has only the free features.
Matrix part_variances(const CovariancePart& part, const Matrix& x, ScalarType given_type) {
  const Index p = x.cols();
  const Vector removed = part.dual && part.removed.size()
                             ? Vector(take_columns(part.removed, part.dual->free_features))
                             : part.removed;
  Matrix z =
      removed.size() ? with_ones(x.rowwise() - removed, part.origin) : with_ones(x, part.origin);
  Matrix variances = product(Matrix(product(z, part.root.transpose()).cwiseAbs2()), part.variances);
  for (Index i = 0; i < x.rows() && part.diagonal.size(); ++i) {
    const Vector squares = (z.row(i).head(p) - part.offset).cwiseAbs2();
    variances.row(i).array() +=
        (squares.array() == 0).select(0, squares.cwiseProduct(part.diagonal)).sum();
  }
  if (part.null.rows() == 0) return variances;
  const Matrix along = product(z, part.null.transpose());
  z.leftCols(p) = x.cwiseAbs().rowwise() + part.origin.cwiseAbs();
  if (removed.size()) z.leftCols(p).rowwise() += removed.cwiseAbs();
  const Matrix terms = product(z, Matrix(part.null.cwiseAbs()).transpose());
  const double share = given_type == ScalarType::float32 ? kNoticeableInSingle : kNoticeable;
  for (Index i = 0; i < x.rows(); ++i)
    if ((along.row(i).array().abs() > share * terms.row(i).array()).any())
      variances.row(i).setConstant(kInfinity);
  return variances;
}

Matrix free_columns(const DualCovariance& dual, const ArrayView& x) {
  Matrix free(x.rows, std::ssize(dual.free_features));
  for (Index f = 0; f < free.cols(); ++f)
    x.column(dual.free_features[f]).copy_to(&free(0, f), free.cols());
  return free;
}

Matrix dual_part_variances(const CovariancePart& part, const ArrayView& given) {
  const ShiftedRows shifted(given, part.removed);
  const ArrayView x = part.removed.size() ? ArrayView(shifted) : given;
  return part.dual->of_rows(x, part.along_free(x)) +
         part_variances(part, free_columns(*part.dual, given), given.type);
}

// As part_variances() for a regular part with a diagonal, without making the rows dense. Its rows
// have unit variance, but for the intercept's own.
Matrix sparse_part_variances(const CovariancePart& part, const ArrayView& x) {
  const auto slopes = part.root.leftCols(x.cols);
  const Index last = part.root.rows() - 1;
  const bool has_intercept = last >= 0 && slopes.row(last).isZero(0);
  Vector origin = part.origin, offset = part.offset;
  if (part.removed.size()) {
    offset += origin;
    origin = part.removed;
  }
  Vector forms = CentredParts(x, origin, offset).quadratic_forms(part.diagonal, slopes);
  if (has_intercept)
    forms.array() += part.variances(last, 0) * std::pow(part.root(last, x.cols), 2);
  return forms.transpose().replicate(1, part.variances.cols());
}

}  // namespace

void CovariancePart::clear_rounded_intercepts(const Vector& terms) {
  const Index p = origin.size();
  for (Index i = 0; i < terms.size(); ++i) {
    const double at_origin = null.row(i).head(p).dot(origin);
    if (std::abs(null(i, p) - at_origin) <= kNoticeable * terms[i]) null(i, p) = at_origin;
  }
}

Matrix CovariancePart::along_root(const Matrix& x) const {
  return product(with_ones(x, origin), root.transpose());
}

Matrix CovariancePart::along_free(const ArrayView& x) const {
  return along_root(free_columns(*dual, x));
}

void UnseenDirections::project(MatrixRef rows) const {
  // The second pass removes the first one's rounding, which would swamp a small variance.
  for (int pass = 0; pass < 2; ++pass)
    add_product(-1, product(rows, basis.transpose()), basis, rows);
}

Matrix Covariance::deviations(Matrix variances) const {
  if (mixing.size()) {
    const Matrix shares = (mixing * scales.cwiseInverse().asDiagonal()).cwiseAbs2();
    const Matrix is_infinite = variances.array().isInf().cast<double>();
    variances = product(Matrix((is_infinite.array() > 0).select(0, variances)), shares);
    if (!is_infinite.isZero(0))
      variances = (product(is_infinite, shares).array() > kNoticeable * kNoticeable)
                      .select(kInfinity, variances);
  }
  // The root comes first, since the variance itself may be out of range.
  for (Index i = 0; i < variances.rows(); ++i) {
    auto row = variances.row(i).array();
    if ((row == kInfinity).any())
      row = (row == kInfinity).select(kInfinity, row.sqrt() * scales.array());
    else
      row = row.sqrt() * scales.array();
  }
  return spread(std::move(variances));
}

Matrix Covariance::spread(Matrix rows) const {
  if (places.empty()) return rows;
  const Index n_repeats = rows.cols() / scales.size();
  Matrix all = Matrix::Constant(rows.rows(), n_repeats * n_targets, kNaN);
  put_columns(rows, path_columns(places, n_repeats, n_targets), all);
  return all;
}

void Covariance::make_robust(RobustCovariance sandwiches) {
  robust = std::move(sandwiches);
  if (is_dual()) return;
  if (unseen && unseen->variances.allFinite()) unseen.reset();
  for (CovariancePart& part : parts) {
    part.root.resize(0, part.root.cols());
    part.variances.resize(0, part.variances.cols());
    part.of_data = part.of_prior = Matrix();
    if (part.diagonal.allFinite()) part.diagonal = part.offset = Vector();
  }
}

Matrix Covariance::variances_of_coef() const {
  if (!robust) return classical_of_coef();
  Matrix variances = uninitialised(n_features, scales.size());
  for (const Sandwich& own : robust->sandwiches) variances.col(own.column) = own.of_coef();
  for (size_t i = 0; i < robust->of_duals.size(); ++i)
    put_columns(robust->of_duals[i].of_coef(parts[i]), parts[i].columns, variances);
  if (!is_proper()) variances = classical_of_coef().array().isInf().select(kInfinity, variances);
  return variances;
}

Matrix Covariance::variances_at(const ArrayView& x) const {
  if (!robust || x.rows == 0) return classical_at(x);
  Matrix variances = uninitialised(x.rows, scales.size());
  for (const Sandwich& own : robust->sandwiches) variances.col(own.column) = own.of_predictions(x);
  for (size_t i = 0; i < robust->of_duals.size(); ++i)
    put_columns(robust->of_duals[i].of_predictions(parts[i], x), parts[i].columns, variances);
  if (!is_proper()) variances = classical_at(x).array().isInf().select(kInfinity, variances);
  return variances;
}

Matrix Covariance::of_predictions(const ArrayView& x) const { return deviations(variances_at(x)); }

Matrix Covariance::classical_of_coef() const {
  const Index p = n_features;
  Matrix variances = uninitialised(p, scales.size());
  for (const CovariancePart& part : parts) {
    const auto slopes = part.root.leftCols(part.origin.size());
    Matrix own = product(Matrix(slopes.cwiseAbs2()).transpose(), part.variances);
    if (part.diagonal.size()) own.colwise() += part.diagonal.transpose();
    for (Index j = 0; j < own.rows() && part.null.rows() > 0; ++j)
      if (!part.null.col(j).isZero(0)) own.row(j).setConstant(kInfinity);
    if (part.dual) {
      const Matrix of_free = std::exchange(own, part.dual->of_coef(slopes));
      for (Index f = 0; f < of_free.rows(); ++f)
        own.row(part.dual->free_features[f]) += of_free.row(f);
    }
    if (parts.size() == 1)
      variances = std::move(own);
    else
      put_columns(own, part.columns, variances);
  }
  if (unseen) {
    Vector outside = 1 - column_sums(unseen->basis.cwiseAbs2()).array();
    // Where that cancels, the length of the projection itself does not.
    Indices near;
    for (Index j = 0; j < p; ++j)
      if (outside[j] < 1e-3) near.push_back(j);
    Matrix units = zeros(std::ssize(near), p);
    for (Index i = 0; i < units.rows(); ++i) units(i, near[i]) = 1;
    unseen->project(units);
    for (Index i = 0; i < units.rows(); ++i) outside[near[i]] = units.row(i).squaredNorm();
    const Vector whole = unseen->scales.cwiseAbs2();
    add_unseen(outside.cwiseProduct(whole), whole, unseen->variances, variances);
  }
  return variances;
}

Matrix Covariance::classical_at(const ArrayView& x) const {
  constexpr Index kMostRows = 240;
  Matrix result = uninitialised(x.rows, scales.size());
  if (x.rows == 0) return result;
  const auto is_eliminated = [](const CovariancePart& part) {
    return part.diagonal.size() > 0 && part.null.rows() == 0;
  };
  if (x.is_sparse() && std::ranges::all_of(parts, is_eliminated)) {
    Matrix variances = uninitialised(x.rows, scales.size());
    for (const CovariancePart& part : parts)
      put_columns(sparse_part_variances(part, x), part.columns, variances);
    return variances;
  }
  const double work_per_row =
      is_dual() ? double(n_features) * parts[0].dual->x.rows : double(parts[0].root.size() + 100);
  const Index n_threads = threads_for(x.rows * work_per_row);
  parallel_blocks(
      x.rows, even_step(x.rows, kMostRows, n_threads), n_threads, [&](Index first, Index count) {
        const ArrayView block = x.middle_rows(first, count);
        Matrix rows = is_dual() ? Matrix() : block.to_matrix(),
               variances(block.rows, scales.size());
        for (const CovariancePart& part : parts)
          put_columns(
              part.dual ? dual_part_variances(part, block) : part_variances(part, rows, x.type),
              part.columns, variances);
        if (unseen) {
          if (parts[0].removed.size()) rows.rowwise() -= parts[0].removed;
          rows = (rows.rowwise() - unseen->origin) * unseen->scales.asDiagonal();
          const Vector whole = rows.rowwise().squaredNorm();
          unseen->project(rows);
          add_unseen(rows.rowwise().squaredNorm(), whole, unseen->variances, variances);
        }
        result.middleRows(first, block.rows) = variances;
      });
  return result;
}

bool Covariance::is_proper() const {
  const auto is_singular = [](const CovariancePart& part) {
    return part.null.rows() > 0 || !part.diagonal.allFinite();
  };
  return std::ranges::none_of(parts, is_singular) && (!unseen || unseen->variances.allFinite());
}

}  // namespace ridgekit

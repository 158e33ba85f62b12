#include "inference/conditional.hpp"

#include <map>

#include "data/subset.hpp"
#include "inference/row_map.hpp"
#include "linalg/product.hpp"
#include "linalg/row_operations.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

// A target of whose noise the others leave less than this share tells nothing more.
constexpr double kRedundantShare = 1e-12;

// The rows that lack the same targets.
struct Pattern {
  Indices rows, missing;
};

std::vector<Pattern> patterns_of(const Matrix& observed) {
  if (const auto bad = find_entry(observed, [](double y) { return std::isinf(y); }, true))
    throw bad_value("observed", bad->value, bad->row, bad->col, "values must be finite or NaN");
  std::map<Indices, Indices> rows;
  Indices missing;
  for (Index i = 0; i < observed.rows(); ++i) {
    missing.clear();
    for (Index t = 0; t < observed.cols(); ++t)
      if (std::isnan(observed(i, t))) missing.push_back(t);
    if (!missing.empty()) rows[missing].push_back(i);
  }
  std::vector<Pattern> patterns;
  for (auto& [targets, own] : rows) patterns.push_back({std::move(own), targets});
  return patterns;
}

Matrix as_square(const Matrix& noise) {
  return noise.rows() == 1 ? Matrix(noise.row(0).asDiagonal()) : noise;
}

// A target without data has NaN, and tells nothing of the others.
Matrix without_nan(const Matrix& values) { return values.array().isNaN().select(0, values); }

// For each missing target, the combination of all the targets' errors that is its error once it is
// filled: 1 for itself, less its regression on the observed ones.
Matrix contrasts_for(const Matrix& noise, const Indices& missing) {
  const Index k = noise.rows();
  // Gaussian elimination on [noise, I], which passes over a spent pivot.
  Matrix rows(k, 2 * k);
  rows << noise, Matrix::Identity(k, k);
  const auto is_missing = [&](Index t) { return std::ranges::binary_search(missing, t); };
  for (Index s = 0; s < k; ++s) {
    if (is_missing(s) || !(rows(s, s) > kRedundantShare * noise(s, s))) continue;
    check_interrupt();
    for (Index t = 0; t < k; ++t)
      if (rows(t, s) != 0 && (t > s || is_missing(t)))
        add_scaled(-rows(t, s) / rows(s, s), &rows(s, 0), k + s + 1, &rows(t, 0));
  }
  return take_rows(rows.rightCols(k), missing);
}

Vector quadratic_forms(const Matrix& rows, const Matrix& square) {
  return product(rows, square).cwiseProduct(rows).rowwise().sum().cwiseMax(0);
}

Vector column_shifts(const Covariance& covariance) {
  if (covariance.shifts.size()) return covariance.shifts;
  Vector shifts = Vector::Ones(covariance.scales.size());
  for (const CovariancePart& part : covariance.parts)
    if (part.dual) put_columns(part.dual->shifts, part.columns, shifts);
  return shifts;
}

// How much of each column's variance at unit noise goes into each contrast of the kept targets.
Matrix variance_shares(const Covariance& covariance, const Matrix& contrasts) {
  if (covariance.link != Covariance::Link::estimated_noise)
    return (covariance.mixing.size() ? product(contrasts, covariance.mixing.transpose())
                                     : Matrix(contrasts * covariance.scales.asDiagonal()))
        .cwiseAbs2();
  // With r the roots of the shifts and v the variances, the resolvent identity makes the covariance
  // of two columns their noise's times (r v + r' v') / (r + r').
  const Vector roots = column_shifts(covariance).cwiseSqrt();
  const Matrix links = Matrix::NullaryExpr(roots.size(), roots.size(), [&](Index s, Index t) {
    const double share = roots[s] == roots[t] ? 1 : 2 * roots[t] / (roots[s] + roots[t]);
    return covariance.noise_covariance(s, t) * share;
  });
  return product(contrasts, links).cwiseProduct(contrasts);
}

// The parts of a coupled fit load on the same normal values.
Matrix coupled_variances(const Covariance& covariance, const ArrayView& x,
                         const Matrix& contrasts) {
  const CovariancePart& first = covariance.parts[0];
  Matrix variances = uninitialised(x.rows, contrasts.rows());
  for (Index m = 0; m < contrasts.rows(); ++m) {
    Matrix root = zeros(first.root.rows(), first.root.cols());
    for (const CovariancePart& part : covariance.parts)
      if (const double amount = contrasts(m, part.columns[0]); amount != 0)
        root += amount * part.root;
    RowMap(x, first.origin, root).for_each([&](Index row, MatrixRef along) {
      variances.col(m).segment(row, along.rows()) = along.rowwise().squaredNorm();
    });
  }
  return variances;
}

// Of the contrasts of the predictions for some rows of x, whose columns have these variances.
Matrix contrast_variances(const Covariance& covariance, const ArrayView& x, const Indices& rows,
                          const Matrix& of_columns, const Matrix& of_all_targets) {
  const Matrix contrasts =
      covariance.places.empty() ? of_all_targets : take_columns(of_all_targets, covariance.places);
  const Matrix own = take_rows(of_columns, rows), is_infinite = own.array().isInf().cast<double>();
  const bool is_coupled = covariance.link == Covariance::Link::shared_normals;
  const Matrix shares =
      is_coupled ? Matrix(contrasts.cwiseAbs2()) : variance_shares(covariance, contrasts);
  Matrix variances = is_coupled
                         ? coupled_variances(covariance, pick_rows(x, rows).view, contrasts)
                         : product(Matrix(own.array().isInf().select(0, own)), shares.transpose());
  variances = (variances.array() < 0).select(0, variances);
  if (is_infinite.isZero(0)) return variances;
  return (product(is_infinite, Matrix(shares.cwiseAbs()).transpose()).array() > 0)
      .select(kInfinity, variances);
}

}  // namespace

Matrix fill_targets(Matrix means, const ArrayView& observed, const Matrix& noise) {
  Matrix filled = observed.to_matrix();
  const Matrix residuals = without_nan(filled - means), known = without_nan(as_square(noise));
  const std::vector<Pattern> patterns = patterns_of(filled);
  const Index count = std::ssize(patterns);
  parallel_for(count, count > 1 ? threads_for(double(count) * known.size() * known.rows()) : 1,
               [&](Index g) {
                 const auto& [rows, missing] = patterns[g];
                 const Matrix moves =
                     product(take_rows(residuals, rows), contrasts_for(known, missing).transpose());
                 for (Index i = 0; i < moves.rows(); ++i)
                   for (Index m = 0; m < moves.cols(); ++m)
                     filled(rows[i], missing[m]) = means(rows[i], missing[m]) - moves(i, m);
               });
  return filled;
}

Matrix filled_deviations(const Covariance& covariance, const ArrayView& x, const Filling& filling) {
  if (covariance.robust && filling.observed.cols > 1)
    throw BadInput(
        "robust errors are for each target alone, so they give none for a prediction from other "
        "targets; fit without errors");
  const Matrix observed = filling.observed.to_matrix(),
               noise = without_nan(as_square(filling.noise));
  const Matrix of_columns = covariance.variances_at(x), alone = covariance.deviations(of_columns);
  Matrix links = Matrix::Identity(noise.rows(), noise.rows());
  if (filling.links.rows() > 1) {
    const Vector units = filling.links.diagonal().cwiseSqrt().cwiseInverse();
    links = without_nan(units.asDiagonal() * filling.links * units.asDiagonal());
  }
  Matrix deviations = zeros(observed.rows(), observed.cols());
  for (const auto& [rows, missing] : patterns_of(observed)) {
    const Matrix contrasts = contrasts_for(noise, missing);
    Matrix variances = contrast_variances(covariance, x, rows, of_columns, contrasts);
    if (filling.includes_noise) variances.rowwise() += quadratic_forms(contrasts, noise);
    for (Index i = 0; i < variances.rows(); ++i) {
      if (filling.more_deviations.size() && !filling.more_deviations.row(rows[i]).isZero(0))
        variances.row(i) += quadratic_forms(
            contrasts * Vector(without_nan(filling.more_deviations.row(rows[i]))).asDiagonal(),
            links);
      for (Index m = 0; m < variances.cols(); ++m)
        deviations(rows[i], missing[m]) =
            std::isnan(alone(rows[i], missing[m])) ? kNaN : std::sqrt(variances(i, m));
    }
  }
  return deviations;
}

}  // namespace ridgekit

#include "inference/robust.hpp"

#include "data/shifted_rows.hpp"
#include "factor/ladder.hpp"
#include "inference/eliminated_sandwich.hpp"
#include "inference/scores.hpp"
#include "linalg/product.hpp"
#include "linalg/row_operations.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "system/residuals.hpp"

namespace ridgekit {
namespace {

// From this many rows a feature, a sparse Gram matrix repays the products with the inverse.
constexpr Index kRowsForSparseGram = 2;

// The root of the covariance of single rows' scores, from the sparse Gram matrix of X. Empty where
// the inverse would magnify its rounding.
Matrix root_by_sparse_gram(const DataRows& rows, const Vector& amounts, const CovariancePart& part,
                           const Matrix& loadings, bool has_intercept) {
  const Data& data = rows.data();
  const Index p = rows.n_features;
  const Vector weights = amounts.cwiseAbs2();
  if (!(weights.maxCoeff() > kLeastSquare)) return {};
  const Moments moments =
      summarise(DataRows({data.x, rows.target_column(0), weights.transpose(), {}, data.omit_nan}),
                has_intercept);
  const Matrix of_slopes = semidefinite_root(whole_gram(moments));
  Matrix root = zeros(of_slopes.rows() + 1, p + 1);
  root.topLeftCorner(of_slopes.rows(), p) = of_slopes;
  if (has_intercept) {
    root.bottomRows(1) << (moments.origin.head(p) - part.origin) + moments.offset.head(p), 1;
    root.bottomRows(1) *= std::sqrt(moments.total_weight);
  }
  Matrix inverse = zeros(p + 1, p + 1);
  add_product(1, part.root.transpose(), loadings, inverse, Part::upper);
  mirror_upper(inverse);
  root = product(root, inverse);
  const Vector terms =
      product(moments.summed_squares.head(p), Matrix(inverse.topRows(p).cwiseAbs2()));
  if ((terms.array() > kVarianceLimit * column_sums(root.cwiseAbs2()).array()).any()) return {};
  return root;
}

// The targets of one part of the covariance, which share their rows and weights.
class RobustPart {
 public:
  RobustPart(const Posterior& posterior, const CovariancePart& part, const Data& data,
             const Model& model, const ErrorRequest& request)
      : posterior_(posterior),
        part_(part),
        data_(data),
        model_(model),
        rule_(request.rule),
        gives_nan_(request.gives_nan),
        is_plain_(!part.dual && !data.x.is_sparse() && !posterior.covariance.unseen),
        weights_(is_plain_ && ((data.weights.empty() && !data.omit_nan) ||
                               (!rule_.needs_leverages() && request.labels.empty()))
                     ? Vector()
                     : rows_of(0).all_weights()),
        terms_(request, data.n_samples(), weights_) {}

  Index target(Index c) const {
    const Indices& places = posterior_.covariance.places;
    return places.empty() ? part_.columns[c] : places[part_.columns[c]];
  }
  Index least_clusters() const { return terms_.least_clusters; }

  void add_sandwiches(std::vector<Sandwich>& sandwiches) const {
    Vector shifts(part_.columns.size());
    for (Index c = 0; c < shifts.size(); ++c) shifts[c] = model_.rotation.shifts[target(c)];
    for (const Indices& columns : group_by_shift(shifts)) {
      const Vector factors = rule_.needs_leverages() ? leverage_factors(columns[0]) : Vector();
      const Index count = std::ssize(columns),
                  n_threads = threads_for(double(count) * data_.n_samples() * part_.root.size());
      // Many targets keep all the threads busy, and a few share them one after the other.
      parallel_for(count, count >= 4 * n_threads ? n_threads : 1, [&](Index i) {
        sandwiches[part_.columns[columns[i]]] = sandwich(columns[i], factors);
      });
    }
  }

  DualSandwich dual_sandwich() const {
    const DualCovariance& dual = *part_.dual;
    const Vector weights = take_columns(weights_, dual.samples);
    // Both the residuals and 1 - leverage are the shift times the dual's inverse, so neither
    // cancels near interpolation.
    const Matrix shares = dual.variances * dual.shifts.asDiagonal();
    const Matrix along = product(dual.root.transpose(), dual_deviations()).cwiseProduct(shares);
    Matrix of_samples = weights.cwiseInverse().asDiagonal() * product(dual.root, along);
    DualSandwich found{zeros(of_samples.cols(), data_.n_samples()), terms_.terms};
    put_columns(transpose_of(of_samples), dual.samples, found.residuals);
    const Matrix spare =
        rule_.needs_leverages() ? product(Matrix(dual.root.cwiseAbs2()), shares) : Matrix();
    for (Index c = 0; c < found.residuals.rows(); ++c) {
      found.residuals.row(c) *= scale(c);
      if (spare.size() == 0) continue;
      // A row that the free part fits alone keeps only the square of a rounding error.
      const double least = kLeastSpareLeverage * kEpsilon * shares.col(c).maxCoeff();
      Vector factors = Vector::Zero(data_.n_samples());
      for (Index i = 0; i < weights.size(); ++i)
        factors[dual.samples[i]] = row_factor(spare(i, c) / weights[i], least);
      check_row_factors(factors);
      found.residuals.row(c).array() *= factors.array();
    }
    return found;
  }

 private:
  DataRows rows_of(Index c) const { return DataRows(data_, {target(c)}); }

  // Of the residuals. The covariance is kept in units of the noise, like the classical one.
  double scale(Index c) const {
    const Index t = target(c);
    const Indices& counts = posterior_.solution.n_samples;
    const double factor =
        rule_.total_factor<double>(counts[counts.size() > 1 ? t : 0], posterior_.residual_dof[t]);
    const double noise = posterior_.covariance.scales[part_.columns[c]];
    return noise > 0 ? std::sqrt(factor) / noise : 0;
  }

  // What a residual is multiplied by, from 1 - leverage. NaN unless that is above `least`.
  double row_factor(double spare, double least) const {
    return spare > least ? std::sqrt(rule_.row_factor(spare)) : kNaN;
  }

  void check_row_factors(const Vector& factors) const {
    if (gives_nan_ || !has_non_finite(factors.data(), factors.size())) return;
    Index row = 0;
    while (!std::isnan(factors[row])) ++row;
    throw BadInput("row " + std::to_string(row) + " has a leverage of 1, so " +
                   (rule_.kind == ErrorKind::hc2 ? "HC2" : "HC3") +
                   " would divide by zero; a coefficient rests on that row alone, so drop the row "
                   "or use \"HC1\"");
  }

  Vector leverage_factors(Index c) const {
    Vector of_diagonal, factors(data_.n_samples());
    prefer_huge_pages(factors.data(), factors.size() * sizeof(double));
    if (part_.diagonal.size())
      of_diagonal = CentredParts(data_.x, part_.origin, part_.offset)
                        .quadratic_forms(part_.diagonal, Matrix(0, data_.n_features()));
    const Matrix root = part_.variances.col(c).cwiseSqrt().asDiagonal() * part_.root;
    RowMap(data_.x, part_.origin, root).for_each([&](Index first, MatrixRef along) {
      for (Index i = first; i < first + along.rows(); ++i) {
        const double* const row = along.row(i - first).data();
        const double weight = weights_.size() ? weights_[i] : 1,
                     form = dot(row, row, along.cols()) + (of_diagonal.size() ? of_diagonal[i] : 0);
        factors[i] = weight > 0 ? row_factor(1 - weight * form, kLeastSpareLeverage) : 0;
      }
    });
    check_row_factors(factors);
    return factors;
  }

  // The samples' targets, less what the prior mean predicts and less any common level.
  Matrix dual_deviations() const {
    const DualCovariance& dual = *part_.dual;
    Indices targets(part_.columns.size());
    for (Index c = 0; c < std::ssize(targets); ++c) targets[c] = target(c);
    Matrix y(data_.n_samples(), std::ssize(targets));
    DataRows(data_, targets).read_targets(0, y);
    if (model_.fit_intercept) y.rowwise() -= Vector(y.row(dual.samples[0]));
    if (model_.prior_mean.size()) {
      Matrix mean = take_columns(model_.prior_mean, targets);
      for (const Index j : dual.free_features) mean.row(j).setZero();
      add_product(-1, ShiftedRows(data_.x, dual.origin).view(), mean, y);
    }
    return take_rows(y, dual.samples);
  }

  Sandwich sandwich(Index c, const Vector& factors) const {
    const DataRows rows = rows_of(c);
    const Index p = rows.n_features, t = target(c);
    const FittedLine line(rows, part_.origin, posterior_.solution.coef.col(t),
                          posterior_.solution.intercept[t], model_.fit_intercept,
                          posterior_.covariance.scales[part_.columns[c]]);
    Sandwich found{.column = part_.columns[c],
                   .origin = part_.origin,
                   .root = Matrix(0, p + 1),
                   .weights = {},
                   .subtracts = terms_.terms.back().weight < 0};
    if (gives_nan_ && factors.hasNaN()) {
      found.append(Matrix::Constant(1, p + 1, kNaN), 1);
      return found;
    }
    if (part_.root.rows() == 0 && part_.diagonal.size() == 0) return found;
    const Matrix loadings = part_.variances.col(c).asDiagonal() * part_.root;
    if (is_plain_) {
      const PlainScores scores(rows, line, model_.fit_intercept, scale(c), factors);
      for (const ScoreTerm& term : terms_.terms) {
        const Matrix along =
            product(ScoreSums(scores, term).root(), part_.root.leftCols(scores.width).transpose());
        found.append(product(along, loadings), term.weight);
      }
      return found;
    }
    Vector amounts = scale(c) * line.residuals(rows, weights_).cwiseProduct(weights_);
    if (factors.size()) amounts.array() *= factors.array();
    if (part_.diagonal.size()) {
      fill_eliminated(found, part_, loadings, data_.x, amounts, terms_.terms);
      return found;
    }
    const RowMap whitened(data_.x, part_.origin, part_.root);
    const MappedScores scores(whitened, amounts);
    const bool is_tall_and_sparse = data_.x.is_sparse() && rows.n_rows > kRowsForSparseGram * p;
    for (const ScoreTerm& term : terms_.terms) {
      Matrix root;
      if (is_tall_and_sparse && term.is_of_single_rows())
        root = root_by_sparse_gram(rows, amounts, part_, loadings, model_.fit_intercept);
      if (root.size() == 0) root = product(ScoreSums(scores, term).root(), loadings);
      found.append(root, term.weight);
    }
    return found;
  }

  const Posterior& posterior_;
  const CovariancePart& part_;
  const Data& data_;
  const Model& model_;
  ErrorRule rule_;
  bool gives_nan_;
  bool is_plain_;   // whether the scores are summed in the features' own coordinates
  Vector weights_;  // empty if all are 1, or if nothing needs them all at once
  ScoreTerms terms_;
};

}  // namespace

void make_robust(Posterior& posterior, const Data& data, const Model& model,
                 const ErrorRequest& request) {
  if (!request.rule.is_robust()) return;
  if (!request.gives_nan) posterior.require_variances();
  Covariance& covariance = posterior.covariance;
  const Index k = covariance.scales.size();
  RobustCovariance robust;
  if (!covariance.is_dual()) {
    require_memory(3.0 * k * covariance.parts[0].root.size(), "a robust covariance for each target",
                   "fit fewer targets at a time");
    robust.sandwiches.resize(k);
  }
  if (!request.labels.empty()) posterior.n_clusters.setConstant(data.n_targets(), kNaN);
  for (const CovariancePart& part : covariance.parts) {
    const RobustPart own(posterior, part, data, model, request);
    if (part.dual)
      robust.of_duals.push_back(own.dual_sandwich());
    else
      own.add_sandwiches(robust.sandwiches);
    for (Index c = 0; c < std::ssize(part.columns) && !request.labels.empty(); ++c)
      posterior.n_clusters[own.target(c)] = own.least_clusters();
  }
  covariance.make_robust(std::move(robust));
  posterior.why_no_evidence =
      "robust errors assume no distribution for the noise; fit without errors for the evidence";
}

}  // namespace ridgekit

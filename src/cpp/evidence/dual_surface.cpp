#include "evidence/dual_surface.hpp"

#include "data/sparse_matrix.hpp"
#include "data/subset.hpp"
#include "inference/wide.hpp"
#include "linalg/cholesky.hpp"
#include "linalg/product.hpp"
#include "linalg/qr.hpp"
#include "linalg/triangular.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"

namespace ridgekit {
namespace {

// The weighted norms about zero of some columns.
Vector raw_norms_of(const Matrix& columns, const Vector& weights) {
  Vector squares = Vector::Zero(columns.cols());
  for (Index i = 0; i < columns.rows(); ++i)
    if (weights[i] > 0) squares += weights[i] * columns.row(i).cwiseAbs2();
  return squares.cwiseSqrt();
}

}  // namespace

std::optional<PenaltyBands> PenaltyBands::of(const PenaltySum& penalties, Index most) {
  PenaltyBands bands{{}, {}, column_sums(penalties.weights)};
  Matrix patterns(0, penalties.size());
  Vector pattern;
  for (Index c = 0; c < penalties.n_features(); ++c) {
    if (bands.precisions[c] == 0) continue;
    pattern = penalties.weights.col(c).transpose() / bands.precisions[c];
    Index band = 0;
    while (band < bands.size() && patterns.row(band) != pattern) ++band;
    if (band == most) return {};
    if (band == bands.size()) {
      bands.columns.emplace_back();
      patterns.conservativeResize(band + 1, Eigen::NoChange);
      patterns.row(band) = pattern;
    }
    bands.columns[band].push_back(c);
  }
  bands.weights = transpose_of(patterns);
  return bands;
}

BandGrams::BandGrams(const DataRows& rows, const PenaltySum& penalties, PenaltyBands penalty_bands,
                     const Matrix& prior_mean, bool fit_intercept)
    : bands(std::move(penalty_bands)),
      sizes(bands.size()),
      threshold(rank_threshold(rows.n_rows, rows.n_columns())),
      rows_(rows),
      row_weights_(rows.all_weights()),
      fit_intercept_(fit_intercept) {
  const Semidefinite identity(rows.n_features);
  const FeatureRows whole(rows, identity, fit_intercept);
  const Index n = whole.n_features;
  if (whole.samples().empty()) throw NoData();
  require_enough_rows(1, n);
  require_memory((2.0 * bands.size() + 4) * n * n, "a Gram matrix for each penalty",
                 "use fewer rows or penalties");
  Matrix free(rows.n_rows, std::ssize(penalties.unpenalised));
  for (Index f = 0; f < free.cols(); ++f)
    rows.data().x.column(penalties.unpenalised[f]).copy_to(&free(0, f), free.cols());
  unpenalised_.emplace(free.cols() ? transpose_of(whole.reduce_targets(free)) : Matrix(),
                       raw_norms_of(free, row_weights_), threshold);
  require_enough_rows(1, n - unpenalised_->rank);
  log_unpenalised = unpenalised_->log_determinant;
  Matrix y(rows.n_rows, rows.n_targets);
  rows.read_targets(0, y);
  raw_norms = raw_norms_of(y, row_weights_);
  const Problems problems{Vector::Ones(rows.n_targets), {}, {}, prior_mean};
  targets = transpose_of(unpenalised_->remove_from(
      transpose_of(reduced_deviations(rows, whole, problems, fit_intercept))));
  for (Index band = 0; band < bands.size(); ++band) {
    with_summary(band, [&](Summary& summary) {
      Matrix gram = summary.moments().gram();
      mirror_upper(gram);
      sizes[band] = summary.moments().summed_squares.head(n).mean();
      gram = unpenalised_->remove_from(std::move(gram));
      grams.push_back(unpenalised_->remove_from(transpose_of(gram)));
    });
  }
}

void BandGrams::with_summary(Index band, FunctionRef<void(Summary&)> use) const {
  const Data& data = rows_.data();
  const Indices& columns = bands.columns[band];
  const Index width = std::ssize(columns);
  const Picked x = pick_columns(data.x, columns);
  const DataRows rows({x.view,
                       data.y,
                       data.omit_nan ? ArrayView(row_weights_.transpose()) : data.weights,
                       {},
                       data.omit_nan});
  const Vector precisions = take_columns(bands.precisions, columns);
  const Semidefinite identity(width),
      prior = precisions.isOnes(0) ? identity : identity.scaled(precisions);
  try {
    const FeatureRows features(rows, prior, fit_intercept_);
    Summary summary(features, false);
    use(summary);
  } catch (const BadInput&) {
    data.check_all();  // which counts the columns of the whole
    throw;
  }
}

Projected BandGrams::projected(bool is_per_target) const {
  const Index n = targets.rows(), k = targets.cols(), width = n + unpenalised_->rank,
              q = bands.size() * width;
  Projected projected{Matrix(n, q + k),
                      Matrix::Zero(is_per_target ? 1 : k, k),
                      Matrix(bands.weights.rows(), q),
                      {},
                      n,
                      log_unpenalised,
                      raw_norms,
                      threshold};
  projected.rows.rightCols(k) = targets;
  for (Index band = 0; band < bands.size(); ++band) {
    projected.weights.middleCols(band * width, width).colwise() = bands.weights.col(band);
    with_summary(band, [&](Summary& summary) {
      projected.rows.middleCols(band * width, width) =
          transpose_of(unpenalised_->remove_from(summary.triangle().r));
    });
  }
  return projected;
}

DualSurface::DualSurface(const BandGrams& grams, TargetRange targets)
    : grams_(grams), targets_(grams.targets.middleCols(targets.first, targets.count)) {
  n_free = targets_.rows();
  require_enough_rows(targets.count, n_free);
  require_independent_targets(triangle_of(targets_),
                              grams.raw_norms.segment(targets.first, targets.count),
                              grams.threshold);
  cost = std::pow(n_free, 3) / 6 + double(grams.bands.size()) * n_free * n_free;
  const Matrix& weights = grams.bands.weights;
  std::vector<std::vector<double>> ratios(weights.rows());
  for (Index j = 0; j < weights.rows(); ++j) {
    // The mean eigenvalue of its bands' Gram matrices, for each direction that they span.
    double trace = 0, size = 0;
    Index width = 0;
    for (Index band = 0; band < weights.cols(); ++band) {
      if (weights(j, band) == 0) continue;
      trace += grams.grams[band].trace() / weights(j, band);
      size += n_free * grams.sizes[band] / weights(j, band);
      width += std::ssize(grams.bands.columns[band]);
    }
    width = std::min(width, n_free);
    // What the unpenalised features leave of a band that they span is rounding.
    if (trace > kEpsilon * size) ratios[j].assign(width, trace / width);
  }
  set_range(ratios);
}

Surface::Point DualSurface::at(const Vector& log_alphas, Derivatives derivatives) const {
  Point point{log_alphas};
  const Index n = n_free, k = targets_.cols();
  const Matrix terms = log_alphas.array().exp().matrix().asDiagonal() * grams_.bands.weights;
  const Vector variances = column_sums(terms).cwiseInverse();
  Matrix r = zeros(n, n);
  for (Index i = 0; i < n; ++i) {
    r(i, i) = 1;
    for (Index band = 0; band < variances.size(); ++band)
      r.row(i).tail(n - i) += variances[band] * grams_.grams[band].row(i).tail(n - i);
  }
  if (!cholesky(r)) return point;
  Matrix whitened = targets_;
  solve_upper_transposed(r, whitened);
  point.triangle = triangle_of(whitened);
  point.log_shrinkage = -log_gram_determinant(r) - grams_.log_unpenalised;
  point.value = k * point.log_shrinkage - n * log_gram_determinant(point.triangle);
  if (derivatives == Derivatives::unwanted || !point.exists()) return point;

  differentiate(r, variances, point);
  // The chain rule, from the bands to the penalties.
  const Matrix shares = terms * variances.asDiagonal();
  point.hessian.diagonal() -= point.gradient();
  point.hessian = product(product(shares, point.hessian), shares.transpose());
  point.dof = product(point.dof, shares.transpose());
  point.demand = product(point.demand, shares.transpose());
  point.hessian.diagonal() += point.gradient();
  return point;
}

void DualSurface::differentiate(const Matrix& r, const Vector& variances, Point& point) const {
  const Index n = n_free, k = targets_.cols(), m = variances.size();
  Matrix inverse = staircase_gram(inverse_transposed(r));
  mirror_upper(inverse);
  point.amplification = inverse.diagonal().maxCoeff() * (1 + variances.dot(grams_.sizes));
  Matrix solved = transpose_of(product(inverse, targets_));
  solve_upper_transposed(point.triangle, solved);
  point.dof = point.demand = Vector(m);
  std::vector<Matrix> fitted(m), forms(m), hats(m);
  for (Index b = 0; b < m; ++b) {
    fitted[b] = variances[b] * product(grams_.grams[b], solved.transpose());
    forms[b] = product(solved, fitted[b]);
    solve_upper_transposed(r, fitted[b]);
    point.dof[b] = variances[b] * inverse.cwiseProduct(grams_.grams[b]).sum();
    point.demand[b] = double(n) / k * forms[b].trace();
  }
  // The bands' hat matrices and the inverse add up to the identity, which spares one product.
  Index largest;
  point.dof.maxCoeff(&largest);
  hats[largest] = Matrix::Identity(n, n) - inverse;
  for (Index b = 0; b < m; ++b) {
    if (b == largest) continue;
    hats[b] = zeros(n, n);
    add_product(variances[b], inverse, grams_.grams[b], hats[b]);
    hats[largest] -= hats[b];
  }
  point.hessian.resize(m, m);
  for (Index b = 0; b < m; ++b) {
    const Matrix transposed = transpose_of(hats[b]);
    for (Index c = 0; c <= b; ++c)
      point.hessian(b, c) = point.hessian(c, b) =
          k * transposed.cwiseProduct(hats[c]).sum() +
          n * (forms[b].cwiseProduct(forms[c]).sum() - 2 * fitted[b].cwiseProduct(fitted[c]).sum());
  }
  point.hessian.diagonal() -= point.gradient();
}

}  // namespace ridgekit

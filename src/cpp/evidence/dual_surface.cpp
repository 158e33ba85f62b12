#include "evidence/dual_surface.hpp"

#include "data/sparse_matrix.hpp"
#include "data/subset.hpp"
#include "factor/cholesky_factor.hpp"
#include "inference/wide.hpp"
#include "linalg/product.hpp"
#include "linalg/qr.hpp"
#include "linalg/triangular.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "runtime/simd.hpp"

namespace ridgekit {
namespace {

// What the unpenalised features leave of a band that they span is rounding, below this share.
constexpr double kSpannedShare = 16 * kEpsilon;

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

BandGrams::BandGrams(const DataRows& rows, PenaltyBands penalty_bands, const Matrix& prior_mean,
                     bool fit_intercept)
    : bands(std::move(penalty_bands)),
      sizes(bands.size()),
      threshold(rank_threshold(rows.n_rows, rows.n_columns())),
      rows_(rows),
      row_weights_(rows.all_weights()),
      fit_intercept_(fit_intercept),
      identity_(rows.n_features),
      prior_(identity_.scaled(bands.precisions)),
      features_(rows, prior_, fit_intercept) {
  const Index n = features_.n_features;
  if (features_.samples().empty()) throw NoData();
  require_enough_rows(1, n);
  require_memory((2.0 * bands.size() + 5) * n * n, "a Gram matrix for each penalty",
                 "use fewer rows or penalties");
  if (!features_.free_features().empty()) centred_.emplace(rows, identity_, fit_intercept);
  log_unpenalised = features_.log_free_determinant();

  Matrix y(rows.n_rows, rows.n_targets);
  rows.read_targets(0, y);
  raw_norms =
      product(features_.sample_weights(), Matrix(take_rows(y, features_.samples()).cwiseAbs2()))
          .cwiseSqrt();
  const Problems problems{Vector::Ones(rows.n_targets), {}, {}, prior_mean};
  targets = reduced_deviations(rows, features_, problems, fit_intercept);
  for (Index band = 0; band < bands.size(); ++band) {
    with_summary(band, [&](Summary& summary) {
      Matrix gram = summary.moments().gram();
      mirror_upper(gram);
      sizes[band] = summary.moments().summed_squares.head(gram.rows()).mean();
      grams.push_back(centred_ ? without_free(transpose_of(without_free(std::move(gram))))
                               : std::move(gram));
    });
  }
}

Matrix BandGrams::without_free(Matrix rows) const {
  if (!centred_) return rows;
  const Vector inverse_weights = (row_weights_.array() > 0).select(row_weights_.cwiseInverse(), 0);
  const Matrix by_sample = inverse_weights.asDiagonal() * centred_->expand(rows.transpose());
  Matrix left(rows.rows(), features_.n_features);
  features_.reduce(by_sample.transpose(), left);
  return left;
}

Vector BandGrams::variances_at(const Vector& alphas) const {
  return product(alphas, bands.weights).cwiseInverse();
}

Moments BandGrams::moments_at(const Vector& variances) const {
  const Index n = features_.n_features, p = rows_.n_features;
  const Vector none = Vector::Zero(simd::padded(n));
  Moments sum{n, 0, p, double(p), false, none, none, zeros(n, n), none, {}};
  for (Index i = 0; i < n; ++i)
    for (Index band = 0; band < bands.size(); ++band)
      sum.products.row(i).tail(n - i) += variances[band] * grams[band].row(i).tail(n - i);
  sum.summed_squares.head(n) = sum.products.diagonal().cwiseMax(variances.dot(sizes));
  sum.raw_squares = sum.summed_squares;
  return sum;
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
  const Index n = targets.rows(), k = targets.cols(), width = centred_ ? centred_->n_features : n,
              q = bands.size() * width;
  Projected projected{Matrix(n, q + k),
                      Matrix::Zero(is_per_target ? 1 : k, k),
                      Matrix(bands.weights.rows(), q),
                      {},
                      n,
                      log_unpenalised,
                      raw_norms,
                      threshold,
                      Vector(q)};
  projected.rows.rightCols(k) = targets;
  for (Index band = 0; band < bands.size(); ++band) {
    projected.weights.middleCols(band * width, width).colwise() = bands.weights.col(band);
    with_summary(band, [&](Summary& summary) {
      const Matrix& root = summary.triangle().r;
      projected.squares.segment(band * width, width) = root.rowwise().squaredNorm();
      Matrix left = without_free(root);
      if (left.norm() <= threshold * root.norm()) left.setZero();
      projected.rows.middleCols(band * width, width) = left.transpose();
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
    ratios[j].assign(width, (trace > kSpannedShare * size ? trace : size) / width);
  }
  set_range(ratios);
}

Surface::Point DualSurface::at(const Vector& log_alphas, Derivatives derivatives) const {
  Point point{log_alphas};
  const Index n = n_free, k = targets_.cols();
  const Matrix terms = log_alphas.array().exp().matrix().asDiagonal() * grams_.bands.weights;
  const Vector variances = column_sums(terms).cwiseInverse();
  Moments sum = grams_.moments_at(variances);
  sum.products.diagonal().array() += 1;
  const Index n_judged = derivatives == Derivatives::wanted ? n : 0;
  auto factor = CholeskyFactor::trial(std::move(sum.products),
                                      (sum.summed_squares.head(n_judged).array() + 1).sqrt());
  if (!factor) return point;
  const Matrix& r = factor->r;
  point.factor = std::move(factor);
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

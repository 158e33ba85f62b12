#include "evidence/primal_surface.hpp"

#include "factor/cholesky_factor.hpp"
#include "factor/qr_factor.hpp"
#include "linalg/cholesky.hpp"
#include "linalg/product.hpp"
#include "linalg/qr.hpp"
#include "linalg/triangular.hpp"
#include "runtime/memory.hpp"

namespace ridgekit {

void transform_products(const PenaltySum& penalties, const Indices& places, Matrix& products) {
  if (penalties.is_diagonal()) return;
  penalties.to_coordinates(products, places);
  products = transpose_of(products);
  penalties.to_coordinates(products, places);
}

PrimalData PrimalData::of(const Moments& moments, const PenaltySum& penalties,
                          const Matrix& prior_mean, TargetRange targets) {
  const Index p = moments.n_features, k = targets.count;
  Matrix gram = uninitialised(p + k, p + k);
  gram.topLeftCorner(p, p) = moments.gram();
  gram.topRightCorner(p, k) = moments.cross().middleCols(targets.first, k);
  gram.bottomRightCorner(k, k) = target_products(moments, targets);
  mirror_upper(gram);
  // Within the limit on the amplification, the rank rule then finds nothing either.
  const double raw_share = kRefinementLimit * std::pow(rank_threshold(moments.n_samples, p), 2);
  const Vector all_sizes = moments.summed_squares + raw_share * moments.raw_squares;
  Vector sizes(p + k);
  sizes << all_sizes.head(p), all_sizes.segment(p + targets.first, k);
  if (prior_mean.size()) {
    const auto mean = prior_mean.middleCols(targets.first, k);
    add_product(-1, gram.leftCols(p), mean, gram.rightCols(k));
    add_product(-1, mean.transpose(), gram.topRows(p), gram.bottomRows(k));
    add_product(1, all_sizes.head(p), Matrix(mean.cwiseAbs2()), sizes.tail(k));
  }
  transform_products(penalties, index_range(p), gram);
  penalties.to_coordinate_squares(sizes, index_range(p));
  return {std::move(gram),
          false,
          std::move(sizes),
          penalties.weights,
          penalties.tangled,
          moments.n_samples - moments.is_centred - std::ssize(penalties.unpenalised),
          penalties.log_volume};
}

PrimalData PrimalData::of(const Projected& projected, TargetRange targets) {
  const Index q = projected.n_coordinates(), k = targets.count;
  require_enough_rows(k, projected.n_free);
  Matrix rows(projected.rows.rows(), q + k), root = zeros(q + k, q + k);
  rows << projected.rows.leftCols(q), projected.rows.middleCols(q + targets.first, k);
  root.bottomRightCorner(k, k) = projected.unexplained_of(targets);
  absorb_rows(rows, root);
  require_independent_targets(triangle_of(root.rightCols(k)),
                              projected.raw_norms.segment(targets.first, k), projected.threshold);
  Vector sizes = column_sums(root.cwiseAbs2());
  return {std::move(root),
          true,
          std::move(sizes),
          projected.weights,
          projected.tangled,
          projected.n_free,
          -projected.log_unpenalised,
          {},
          projected.squares};
}

PrimalSurface::PrimalSurface(PrimalData data, const PenaltySum& penalties)
    : data_(std::move(data)),
      penalties_(penalties),
      q_(data_.weights.cols()),
      k_(data_.matrix.rows() - q_) {
  for (Index c = 0; c < q_; ++c) {
    for (Index j = 0; j < penalties.size(); ++j) {
      if (data_.weights(j, c) == 0) continue;
      diagonal_rows_.push_back({c, j});
      owners_.push_back(j);
    }
  }
  owners_.insert(owners_.end(), penalties.owners.begin(), penalties.owners.end());
  const double side = q_ + k_, n_rows = owners_.size();
  require_memory(4 * side * side + n_rows * (side + 2 * n_rows), "the search for the penalties",
                 "use fewer features");
  n_free = data_.n_free;
  cost = side * side * side / (data_.is_root ? 2 : 6) +
         (data_.levels ? 20 * side * data_.levels->squares.size() : 0);
  find_range();
}

void PrimalSurface::find_range() {
  Vector squares = (data_.is_root ? data_.sizes : Vector(data_.matrix.diagonal())).head(q_);
  if (data_.is_root) squares = (squares.array() > 0).select(squares, data_.whole_squares);
  std::vector<std::vector<double>> ratios(penalties_.size());
  for (const auto& [c, j] : diagonal_rows_) ratios[j].push_back(squares[c] / data_.weights(j, c));
  const Vector of_tangled = take_columns(squares, data_.tangled);
  for (Index i = 0; i < penalties_.tangled_root.rows(); ++i) {
    const Vector shares = penalties_.tangled_root.row(i).cwiseAbs2();
    ratios[penalties_.owners[i]].push_back(shares.dot(of_tangled) / shares.sum() / shares.sum());
  }
  if (const auto& levels = data_.levels)
    for (Index l = 0; l < levels->squares.size(); ++l)
      if (levels->weights[l] > 0)
        ratios[levels->owner].push_back(levels->squares[l] / levels->weights[l]);
  set_range(ratios);
}

std::shared_ptr<const Factor> PrimalSurface::factorise(const Prior& prior,
                                                       Derivatives derivatives) const {
  const Indices& tangled = data_.tangled;
  Matrix r = data_.matrix;
  if (data_.is_root) {
    Matrix rows = zeros(q_, q_ + k_);
    rows.diagonal() = prior.diagonal.cwiseSqrt();
    Matrix tangled_rows = zeros(std::ssize(tangled), q_ + k_);
    put_columns(prior.tangled_triangle, tangled, tangled_rows);
    put_rows(tangled_rows, tangled, rows);
    return std::make_shared<QrFactor>(std::move(r), rows);
  }
  if (const auto& levels = data_.levels)
    r -= levels->coupled((levels->squares + prior.of_levels).cwiseInverse());
  r.diagonal().head(q_) += prior.diagonal;
  const Matrix sum = product(prior.tangled_root.transpose(), prior.tangled_root);
  for (Index a = 0; a < sum.rows(); ++a)
    for (Index b = 0; b < sum.rows(); ++b) r(tangled[a], tangled[b]) += sum(a, b);
  if (derivatives == Derivatives::unwanted) return CholeskyFactor::trial(std::move(r));
  Vector squares = data_.sizes.head(q_) + prior.diagonal;
  for (Index a = 0; a < sum.rows(); ++a) squares[tangled[a]] += sum(a, a);
  return CholeskyFactor::trial(std::move(r), squares.cwiseSqrt());
}

Surface::Point PrimalSurface::at(const Vector& log_alphas, Derivatives derivatives) const {
  Point point{log_alphas};
  Prior prior;
  prior.alphas = log_alphas.array().exp();
  prior.diagonal = product(prior.alphas, data_.weights);
  if (!data_.tangled.empty()) {
    prior.tangled_root = penalties_.tangled_root_at(prior.alphas);
    prior.tangled_triangle = triangle_of(prior.tangled_root);
  }
  if (data_.levels) prior.of_levels = prior.alphas[data_.levels->owner] * data_.levels->weights;
  if (!(point.factor = factorise(prior, derivatives))) return point;
  const ConstMatrixRef r =
      data_.is_root ? ConstMatrixRef(static_cast<const QrFactor&>(*point.factor).triangle())
                    : ConstMatrixRef(static_cast<const CholeskyFactor&>(*point.factor).r);

  // Each ratio is near 1 where alpha is large, so the sum keeps its digits there.
  const auto log_ratio = [](double penalty, double pivot) {
    return std::log((penalty > 0 ? penalty : 1) / pivot);
  };
  point.log_shrinkage = data_.log_offset + log_gram_determinant(prior.tangled_triangle);
  for (Index c = 0; c < q_; ++c)
    point.log_shrinkage += log_ratio(prior.diagonal[c], r(c, c) * r(c, c));
  for (Index l = 0; l < prior.of_levels.size(); ++l)
    point.log_shrinkage +=
        log_ratio(prior.of_levels[l], prior.of_levels[l] + data_.levels->squares[l]);
  point.triangle = r.bottomRightCorner(k_, k_);
  zero_below_diagonal(point.triangle);
  point.value = k_ * point.log_shrinkage - n_free * log_gram_determinant(point.triangle);
  if (derivatives == Derivatives::unwanted || !point.exists()) return point;

  const Matrix inverse_root = inverse_transposed(r);
  Vector sizes = data_.sizes;
  for (Index c = 0; c < std::ssize(data_.tangled); ++c)
    sizes[data_.tangled[c]] += prior.tangled_root.col(c).squaredNorm();
  point.amplification = column_sums(inverse_root.cwiseAbs2()).cwiseProduct(sizes).maxCoeff();
  if (data_.is_root) point.amplification = std::sqrt(point.amplification);
  const Matrix whitened = whitened_roots(prior, inverse_root);
  differentiate(prior, whitened, point);
  if (data_.levels) differentiate_levels(prior, inverse_root, whitened, point);
  point.hessian.diagonal() += point.gradient();
  return point;
}

// A column for each row of the penalties' roots.
Matrix PrimalSurface::whitened_roots(const Prior& prior, const Matrix& inverse_root) const {
  const Index n_diagonal = std::ssize(diagonal_rows_), n_tangled = prior.tangled_root.rows();
  const Vector roots = Vector::NullaryExpr(n_diagonal, [&](Index i) {
    const auto [c, j] = diagonal_rows_[i];
    return std::sqrt(prior.alphas[j] * data_.weights(j, c));
  });
  Matrix whitened = zeros(q_ + k_, n_diagonal + n_tangled);
  for (Index row = 0; row < q_ + k_; ++row)
    for (Index i = 0; i < n_diagonal && diagonal_rows_[i].coordinate <= row; ++i)
      whitened(row, i) = roots[i] * inverse_root(row, diagonal_rows_[i].coordinate);
  if (n_tangled > 0)
    add_product(1, take_columns(inverse_root, data_.tangled), prior.tangled_root.transpose(),
                whitened.rightCols(n_tangled));
  return whitened;
}

// For rows e and f of the roots, `posterior` has e C f', `of_prior` e S^+ f', and `fitted` the
// product of their whitened coefficients. The Hessian sums their squares over each pair of owners.
void PrimalSurface::differentiate(const Prior& prior, const Matrix& whitened, Point& point) const {
  const Index m = penalties_.size(), n_rows = whitened.cols(),
              n_diagonal = std::ssize(diagonal_rows_);
  const Matrix posterior = staircase_gram(whitened.topRows(q_)),
               fitted = staircase_gram(whitened.bottomRows(k_));
  Matrix of_tangled = transpose_of(prior.tangled_root);
  if (of_tangled.size()) {
    solve_upper_transposed(prior.tangled_triangle, of_tangled);
    of_tangled = staircase_gram(of_tangled);
  }
  const auto root_share = [&](Index i) {
    const auto [c, j] = diagonal_rows_[i];
    return std::sqrt(prior.alphas[j] * data_.weights(j, c) / prior.diagonal[c]);
  };
  point.dof = point.demand = Vector::Zero(m);
  Matrix by_owner = Matrix::Zero(m, n_rows);
  Vector of_prior(n_rows);
  for (Index i = 0; i < n_rows; ++i) {
    const Index rest = n_rows - i;
    of_prior.setZero();
    if (i >= n_diagonal) of_prior.tail(rest) = of_tangled.row(i - n_diagonal).tail(rest);
    for (Index other = i;
         other < n_diagonal && diagonal_rows_[other].coordinate == diagonal_rows_[i].coordinate;
         ++other)
      of_prior[other] = root_share(i) * root_share(other);
    point.dof[owners_[i]] += of_prior[i] - posterior(i, i);
    point.demand[owners_[i]] += double(n_free) / k_ * fitted(i, i);
    const auto s = of_prior.tail(rest).array();
    const auto c = posterior.row(i).tail(rest).array(), w = fitted.row(i).tail(rest).array();
    of_prior.tail(rest) = double(k_) * (c - s) * (c + s) + double(n_free) * w * (2 * c + w);
    of_prior[i] /= 2;
    by_owner.row(owners_[i]).tail(rest) += of_prior.tail(rest);
  }
  Matrix half = Matrix::Zero(m, m);
  for (Index i = 0; i < n_rows; ++i) half.col(owners_[i]) += by_owner.col(i);
  point.hessian = half + half.transpose();
}

// The Schur complement depends on the levels' alpha too. With u the penalty's share of each pivot
// t, its derivatives are Q(u / t) and Q(u / t) - 2 Q(u^2 / t), for Q = EliminatedLevels::coupled.
void PrimalSurface::differentiate_levels(const Prior& prior, const Matrix& inverse_root,
                                         const Matrix& whitened, Point& point) const {
  const EliminatedLevels& levels = *data_.levels;
  if (levels.weights.isZero(0)) return;
  const Index e = levels.owner;
  const Vector pivots = levels.squares + prior.of_levels,
               shares = prior.of_levels.cwiseQuotient(pivots),
               dof = (shares.array() > 0).select(levels.squares.cwiseQuotient(pivots), 0),
               factors = shares.cwiseQuotient(pivots);
  const Matrix first =
      product(product(inverse_root, levels.coupled(factors)), inverse_root.transpose());
  const Vector second = product(inverse_root, levels.coupled(factors.cwiseProduct(shares)))
                            .cwiseProduct(inverse_root)
                            .rowwise()
                            .sum();
  point.dof[e] += dof.sum() - first.diagonal().head(q_).sum();
  point.demand[e] += double(n_free) / k_ * first.diagonal().tail(k_).sum();

  Matrix weighted = double(n_free) * first;
  weighted.topLeftCorner(q_, q_) = double(k_) * first.topLeftCorner(q_, q_);
  point.hessian(e, e) += weighted.cwiseProduct(first).sum() +
                         2 * (k_ * second.head(q_).sum() + n_free * second.tail(k_).sum()) -
                         k_ * (dof.array() * (1 + shares.array())).sum();
  const Vector with_rows = column_sums(product(weighted, whitened).cwiseProduct(whitened));
  for (Index i = 0; i < with_rows.size(); ++i) {
    point.hessian(e, owners_[i]) += with_rows[i];
    point.hessian(owners_[i], e) += with_rows[i];
  }
}

}  // namespace ridgekit

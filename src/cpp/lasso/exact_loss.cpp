#include "lasso/exact_loss.hpp"

#include "data/subset.hpp"
#include "factor/ladder.hpp"
#include "linalg/product.hpp"
#include "linalg/qr.hpp"
#include "runtime/memory.hpp"
#include "summary/data_rows.hpp"
#include "system/gradient.hpp"

namespace ridgekit {
namespace {

// Adds to the QR factor `r` the rows of left (Kronecker) right, at the chosen columns.
void absorb_kronecker(ConstMatrixRef left, const Matrix& right, const Indices& chosen, Matrix& r) {
  if (left.rows() == 0) return;
  const Index k = right.cols();
  for (Index row = 0; row < right.rows(); ++row) {
    const Matrix block = Matrix::NullaryExpr(left.rows(), r.cols(), [&](Index i, Index a) {
      return left(i, chosen[a] / k) * right(row, chosen[a] % k);
    });
    absorb_rows(block, r);
  }
}

// As ExactLoss::factor(), where the chosen coefficients are those at `places` in `summary`.
Matrix factor_from(const ExactLoss& loss, const Indices& chosen, Summary& summary,
                   const Indices& places) {
  const Index m = std::ssize(chosen), k = loss.noise_root.cols(), p = summary.moments().n_features;
  const Penalty penalty = loss.penalty();
  const Matrix noise = product(loss.noise_root.transpose(), loss.noise_root);
  Matrix upper = zeros(m, m);
  for (Index a = 0; a < m; ++a) {
    for (Index b = a; b < m; ++b) {
      const auto [i, j] = std::minmax(places[a], places[b]);
      upper(a, b) = summary.moments().products(i / k, j / k) * noise(i % k, j % k) +
                    loss.shift * penalty(chosen[a], chosen[b]);
    }
  }
  const auto by_qr = [&] {
    Matrix r = zeros(m, m);
    if (penalty.is_diagonal()) {
      for (Index a = 0; a < m; ++a) r(a, a) = std::sqrt(loss.shift * penalty.diagonal(chosen[a]));
    } else {
      const Matrix of_targets = loss.target_prior ? loss.target_prior->root() : Matrix::Ones(1, 1);
      absorb_kronecker(loss.feature_prior.root(), std::sqrt(loss.shift) * of_targets, chosen, r);
    }
    absorb_kronecker(summary.triangle().r.topLeftCorner(p, p), loss.noise_root, places, r);
    return r;
  };
  return GramRoot(std::move(upper), take_columns(loss.column_norms(), chosen), kRefinementLimit,
                  by_qr)
      .r;
}

// Q's diagonal, for these squares of the design's columns.
Vector diagonal_from(const ExactLoss& loss, const Vector& squares) {
  const Index k = loss.noise_root.cols();
  const Penalty penalty = loss.penalty();
  const Vector precisions = column_sums(loss.noise_root.cwiseAbs2());
  return Vector::NullaryExpr(penalty.size(), [&](Index j) {
    return squares[j / k] * precisions[j % k] + loss.shift * penalty.diagonal(j);
  });
}

}  // namespace

// The gradient is linear, so `low` adds that of a second set of columns, with no targets or mean.
Vector ExactLoss::minus_gradient(const Vector& high, const Vector& low,
                                 const Vector& prior_mean) const {
  const Index k = std::ssize(targets), p = summary.moments().n_features;
  Problems of_data{Vector::Zero(2 * k), {}, Matrix::Zero(summary.moments().n_targets, 2 * k)};
  for (Index t = 0; t < k; ++t) of_data.rotation(targets[t], t) = 1;
  Matrix coef(p, 2 * k), means = Matrix::Zero(p * k, 2), flat(p * k, 2);
  coef << Matrix::Map(high.data(), p, k), Matrix::Map(low.data(), p, k);
  const Matrix parts = exact_gradient(summary, penalty(), of_data, coef).of_coef;
  const Matrix misfit = parts.leftCols(k) + parts.rightCols(k);
  Vector total =
      product(misfit, product(noise_root.transpose(), noise_root)).reshaped<Eigen::RowMajor>();
  if (shift == 0) return total;
  means.col(0) = prior_mean;
  flat << high.transpose(), low.transpose();
  const Problems of_prior{Vector::Constant(2, shift), {}, {}, means};
  Matrix storage;
  const Matrix& root = penalty().defining_root(storage);
  const auto of_high = prior_gradient(penalty(), root, of_prior, flat, 0),
             of_low = prior_gradient(penalty(), root, of_prior, flat, 1);
  for (Index j = 0; j < p * k; ++j)
    total[j] -= shift * (of_high[j].rounded() + of_low[j].rounded());
  return total;
}

Matrix ExactLoss::factor(const Indices& chosen) const {
  const Index m = std::ssize(chosen);
  require_memory(4.0 * m * m, "the factor of the active columns", "use a larger l1");
  if (summary.moments().products.rows() > 0) return factor_from(*this, chosen, summary, chosen);

  const DataRows& rows = *summary.source()->given();
  const Vector weights = rows.all_weights(), no_target = Vector::Zero(rows.n_rows);
  const Picked x = pick_columns(rows.data().x, chosen);
  const DataRows picked(
      {x.view, no_target.transpose(), weights.transpose(), {}, rows.data().omit_nan});
  Summary of_picked(picked, summary.moments().is_centred);
  return factor_from(*this, chosen, of_picked, index_range(m));
}

Vector ExactLoss::column_norms() const {
  return diagonal_from(*this, summary.moments().summed_squares).cwiseSqrt();
}

double ExactLoss::target_norm() const {
  const Moments& moments = summary.moments();
  const Vector squares =
      take_columns(moments.summed_squares.segment(moments.n_features, moments.n_targets), targets);
  return std::sqrt(squares.dot(column_sums(noise_root.cwiseAbs2())));
}

double ExactLoss::cancellation() const {
  const Moments& moments = summary.moments();
  const Vector summed = diagonal_from(*this, moments.summed_squares),
               centred = diagonal_from(*this, moments.products.rows() > 0
                                                  ? Vector(moments.gram().diagonal().cwiseMax(0))
                                                  : moments.centred_squares());
  return (summed.array() > 0).select(summed.array() / centred.array(), 1).maxCoeff();
}

}  // namespace ridgekit

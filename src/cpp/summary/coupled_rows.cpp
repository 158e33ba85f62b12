#include "summary/coupled_rows.hpp"

#include "linalg/column_basis.hpp"
#include "linalg/product.hpp"
#include "linalg/row_operations.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

constexpr Index kBlockRows = 64;

// With z = [x, 1], the upper part of the sum of S(s, t) z z' for each pair s <= t, and of z (S y)'.
struct PairSums {
  PairSums(Index p, Index k)
      : grams(zeros(k * (k + 1) / 2 * (p + 1), p + 1)), cross(zeros(k, p + 1)), counts(k) {}

  auto gram(Index s, Index t) {
    const Index high = std::max(s, t);
    return grams.middleRows((high * (high + 1) / 2 + std::min(s, t)) * grams.cols(), grams.cols());
  }
  double entry(Index i, Index s, Index j, Index t) {
    return gram(s, t)(std::min(i, j), std::max(i, j));
  }

  void add_block(const NoisyBlock& block, Matrix& scaled) {
    const Index k = cross.rows(), n = block.count, width = grams.cols(), stride = block.x.cols();
    const auto z = block.x.topLeftCorner(n, width);
    for (Index s = 0; s < k; ++s) {
      for (Index t = s; t < k; ++t) {
        bool is_used = false;
        for (Index i = 0; i < n; ++i) {
          const double factor = block.precisions(i, s * k + t);
          is_used |= factor != 0;
          for (Index j = 0; j < stride; j += simd::kLanes)
            simd::store(&scaled(i, j), factor * simd::load(&block.x(i, j)));
        }
        if (is_used || t == 0) add_block_product(z, scaled.topLeftCorner(n, width), gram(s, t));
      }
    }
    Matrix weighted_targets(k, n);
    for (Index i = 0; i < n; ++i) {
      bool is_observed = false;
      for (Index s = 0; s < k; ++s) {
        const double* precision = &block.precisions(i, s * k);
        double value = 0;
        for (Index t = 0; t < k; ++t) value += precision[t] * block.y(i, t);
        weighted_targets(s, i) = value;
        target_squares += value * block.y(i, s);
        is_observed |= precision[s] > 0;
        counts[s] += precision[s] > 0;
      }
      n_samples += is_observed;
    }
    add_product(1, weighted_targets, z, cross);
  }

  void add(const PairSums& other) {
    grams += other.grams;
    cross += other.cross;
    target_squares += other.target_squares;
    n_samples += other.n_samples;
    for (size_t t = 0; t < counts.size(); ++t) counts[t] += other.counts[t];
  }

  Matrix grams, cross;
  Indices counts;
  double target_squares = 0;
  Index n_samples = 0;
};

}  // namespace

CoupledRows::CoupledRows(const RowNoise& noise, bool fit_intercept)
    : RowSource(noise.data().n_samples() * noise.data().n_targets(),
                noise.data().n_features() * noise.data().n_targets(), 1),
      noise_(noise),
      p_(noise.data().n_features()),
      k_(noise.data().n_targets()),
      fit_intercept_(fit_intercept),
      x_origin_(Vector::Zero(p_)),
      y_origin_(Vector::Zero(k_)),
      mean_(Matrix::Zero(k_, n_columns())) {
  const Index n = noise.data().n_samples(), size = n_features;
  const double n_sums = 0.5 * k_ * (k_ + 1) * (p_ + 1) * (p_ + 1);
  constexpr double kMostCopiedSums = 64e6;  // half a gigabyte, for the threads beyond two
  const Index n_parts =
      std::min<Index>(threads_for(n * (n_sums + 200)), 2 + kMostCopiedSums / n_sums);
  require_memory(2.0 * size * size + n_parts * (n_sums + double(kBlockRows) * k_ * k_),
                 "the coupled system of all features and targets",
                 "use fewer of them, or diagonal noise and prior_target_precision");
  if (fit_intercept) choose_origin();

  std::vector<PairSums> parts(n_parts, PairSums(p_, k_));
  parallel_ranges(n, 8, n_parts, [&](Index part, Index begin, Index end) {
    NoisyBlock block(noise.data(), kBlockRows);
    Matrix scaled = block.x;
    for (Index first = begin; first < end; first += kBlockRows) {
      check_interrupt();
      read_shifted(first, std::min(kBlockRows, end - first), block);
      parts[part].add_block(block, scaled);
    }
  });
  PairSums& sums = parts[0];
  for (Index part = 1; part < n_parts; ++part) sums.add(parts[part]);

  moments_.n_features = size;
  moments_.n_targets = 1;
  moments_.total_weight = moments_.n_samples = sums.n_samples;
  moments_.origin = moments_.offset = moments_.summed_squares = moments_.raw_squares =
      Vector::Zero(simd::padded(size + 1));
  moments_.products = zeros(size + 1, size + 1);
  moments_.products(size, size) = sums.target_squares;
  Matrix total(k_, k_), border(k_, size + 1);
  for (Index s = 0; s < k_; ++s) {
    for (Index t = 0; t < k_; ++t) total(s, t) = sums.entry(p_, s, p_, t);
    border(s, size) = sums.cross(s, p_);
    for (Index i = 0; i < p_; ++i) {
      const Index row = i * k_ + s;
      for (Index t = 0; t < k_; ++t) {
        border(t, row) = sums.entry(i, s, p_, t);
        for (Index j = i; j < p_; ++j) moments_.products(row, j * k_ + t) = sums.entry(i, s, j, t);
      }
      moments_.products(row, size) = sums.cross(s, i);
      const double squares = moments_.summed_squares[row] = moments_.products(row, row);
      // The rank rule must also see the rounding of the shift to the origin.
      moments_.raw_squares[row] =
          std::max(squares + x_origin_[i] * (2 * border(s, row) + total(s, s) * x_origin_[i]),
                   std::abs(squares));
    }
  }
  moments_.summed_squares[size] = moments_.raw_squares[size] = std::abs(sums.target_squares);
  if (!(moments_.raw_squares.sum() + total.trace() < kGreatestSquare)) {
    noise.data().check_all();
    throw out_of_range("X, Y or the noise precision", "too large");
  }
  if (sums.n_samples == 0) throw NoData();
  counts_ = std::move(sums.counts);
  if (fit_intercept) eliminate_intercepts(total, border);
  total_ = std::move(total);
  if (sums.target_squares < kLeastSquare) require_constant(*this, moments_, {size});
}

// Each target has a weighted mean over rows spread through the data, exact in a constant column.
// That nearest zero is the origin, so that no target's values drown in another's offset.
void CoupledRows::choose_origin() {
  const Index n = noise_.data().n_samples();
  NoisyBlock block(noise_.data(), kBlockRows);
  Matrix means = zeros(k_, p_);
  Vector totals = Vector::Zero(k_);
  const auto add_row = [&](Index i, Index t) {
    const double weight = block.precisions(i, t * k_ + t);
    if (!(weight > 0)) return;
    const double share = weight / (totals[t] += weight);
    means.row(t) += share * (block.x.row(i).head(p_) - means.row(t));
    y_origin_[t] += share * (block.y(i, t) - y_origin_[t]);
  };
  for (Index row = 0; row < n; row += ceil_div(n, 32)) {
    noise_.read(row, 1, block);
    for (Index t = 0; t < k_; ++t) add_row(0, t);
  }
  for (Index first = 0; first < n && totals.minCoeff() == 0; first += kBlockRows) {
    check_interrupt();
    noise_.read(first, std::min(kBlockRows, n - first), block);
    for (Index t = 0; t < k_; ++t)
      for (Index i = 0, count = totals[t] > 0 ? 0 : block.count; i < count; ++i) add_row(i, t);
  }
  Index heaviest;
  totals.maxCoeff(&heaviest);
  x_origin_ = means.row(heaviest);
  for (Index t = 0; t < k_; ++t)
    if (totals[t] > 0)
      x_origin_ =
          (means.row(t).array().abs() < x_origin_.array().abs()).select(means.row(t), x_origin_);
}

void CoupledRows::eliminate_intercepts(const Matrix& total, const Matrix& border) {
  const Vector inverse = (total.diagonal().array() > 0).select(total.diagonal().array().rsqrt(), 0);
  const ColumnBasis basis(inverse.asDiagonal() * total * inverse.asDiagonal(), Vector::Ones(k_),
                          rank_threshold(moments_.n_samples, k_));
  determines_intercepts_ = basis.rank() == k_ - std::ranges::count(counts_, 0);
  const Matrix scaled_border = inverse.asDiagonal() * border;
  mean_ = inverse.asDiagonal() * basis.least_squares(scaled_border, 0);
  add_product(-1, border.transpose(), mean_, moments_.products, Part::upper);
}

void CoupledRows::read_shifted(Index first, Index count, NoisyBlock& block) const {
  noise_.read(first, count, block);
  if (!fit_intercept_) return;
  for (Index i = 0; i < count; ++i) {
    add_scaled(-1, x_origin_.data(), p_, &block.x(i, 0));
    for (Index t = 0; t < k_; ++t) block.y(i, t) -= y_origin_[t];
  }
}

bool CoupledRows::read(Index first, MatrixRef rows, double*) const {
  const Index first_sample = first / k_, count = ceil_div(first + rows.rows(), k_) - first_sample;
  NoisyBlock block(noise_.data(), count);
  read_shifted(first_sample, count, block);
  rows.setZero();
  for (Index i = 0; i < count; ++i) {
    const Matrix root = precision_root(Matrix::Map(&block.precisions(i, 0), k_, k_));
    for (Index s = 0; s < root.rows(); ++s) {
      const Index row = (first_sample + i) * k_ + s - first;
      if (row < 0 || row >= rows.rows()) continue;
      for (Index j = 0; j < p_; ++j)
        for (Index t = 0; t < k_; ++t) rows(row, j * k_ + t) = block.x(i, j) * root(s, t);
      rows(row, n_features) = dot(root.row(s).data(), &block.y(i, 0), k_);
      if (fit_intercept_)
        subtract_combination(root.row(s).data(), 1, mean_.data(), mean_.cols(), k_, mean_.cols(), 1,
                             &rows(row, 0));
    }
  }
  return false;
}

Matrix CoupledRows::intercepts(ConstMatrixRef coef) const {
  Matrix intercepts = Matrix::Zero(k_, coef.cols());
  if (!fit_intercept_) return intercepts;
  add_product(-1, mean_.leftCols(n_features), coef, intercepts);
  for (Index t = 0; t < k_; ++t) {
    intercepts.row(t).array() += y_origin_[t] + mean_(t, n_features);
    for (Index j = 0; j < p_; ++j) intercepts.row(t) -= x_origin_[j] * coef.row(j * k_ + t);
  }
  return intercepts;
}

}  // namespace ridgekit

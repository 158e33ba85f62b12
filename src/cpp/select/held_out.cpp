#include "select/held_out.hpp"

#include "linalg/product.hpp"
#include "runtime/parallel.hpp"
#include "summary/data_rows.hpp"

namespace ridgekit {
namespace {

// Predictions come as Y less an error, so a spread below this share of Y's is their rounding.
constexpr double kRoundingSpread = 8 * kEpsilon;

bool is_right(Metric metric, const double* y, const double* errors, Index k) {
  if (metric == Metric::label_accuracy || k == 1) {
    for (Index t = 0; t < k; ++t)
      if ((y[t] > errors[t]) != (y[t] > 0)) return false;
    return true;
  }
  Index best = 0;
  for (Index t = 1; t < k; ++t)
    if (y[t] - errors[t] > y[best] - errors[best]) best = t;
  return y[best] > 0;
}

}  // namespace

void for_each_part(Range scales, Index most, FunctionRef<void(Range)> visit) {
  const Index step = even_step(scales.count, std::max<Index>(most, 1));
  for (Index first = scales.first; first < scales.end(); first += step) {
    check_interrupt();
    visit({first, std::min(step, scales.end() - first)});
  }
}

void for_each_run(const Indices& numbers, FunctionRef<void(Index, Range)> visit) {
  for (Index first = 0, end; first < std::ssize(numbers); first = end) {
    for (end = first + 1; end < std::ssize(numbers) && numbers[end] == numbers[end - 1] + 1;) ++end;
    visit(first, {numbers[first], end - first});
  }
}

HeldOut::HeldOut(const Data& held_out, Range all, Metric wanted, Matrix* kept)
    : rows(held_out),
      scales(all),
      metric(wanted),
      kept_(kept),
      width_(joins_targets(metric) ? 1 : rows.n_targets()),
      weights_(Vector::Zero(scales.count * width_)),
      sums_(weights_) {
  if (metric == Metric::correlation) means_ = spreads_ = sums_;
  if (metric == Metric::correlation || metric == Metric::r2)
    targets_ = summarise(DataRows({rows.y.block(0, 0, rows.y.rows, 0), rows.y, rows.weights}), true,
                         Extent::none);
}

void HeldOut::add(Index first_row, Range some, ConstMatrixRef errors) {
  add_columns(first_row, columns_of(some), {0, rows.n_targets()}, errors);
}

void HeldOut::add_targets(Index first_row, Index scale, Range targets, ConstMatrixRef errors) {
  add_columns(first_row, {columns_of({scale, 1}).first + targets.first, targets.count}, targets,
              errors);
}

void HeldOut::add_squares(Index scale, Range targets, const Vector& squares, double weight) {
  const Range columns{columns_of({scale, 1}).first + targets.first, targets.count};
  part(sums_, columns) += squares;
  part(weights_, columns).array() += weight;
}

void HeldOut::add_columns(Index first_row, Range columns, Range targets, ConstMatrixRef errors) {
  const Index count = errors.rows();
  if (kept_)
    kept_->block(first_row, columns.first * rows.n_targets() / width_, count, errors.cols()) =
        errors;
  const Matrix weights = rows.weights.empty()
                             ? Matrix(Matrix::Ones(count, 1))
                             : rows.weights.middle_rows(first_row, count).to_matrix();
  if (!joins_targets(metric) && metric != Metric::correlation)
    return add_losses(columns, errors, weights);
  Matrix y = rows.y.block(first_row, targets.first, count, targets.count).to_matrix();
  if (joins_targets(metric)) return add_hits(columns, errors, y, weights);
  y = (y.rowwise() - part(targets_.origin, targets)).rowwise() - part(targets_.offset, targets);
  add_covariation(columns, errors, y, weights);
}

void HeldOut::add_losses(Range columns, ConstMatrixRef errors, const Matrix& weights) {
  auto sums = part(sums_, columns), counted = part(weights_, columns);
  const bool is_absolute = metric == Metric::absolute_error;
  double shared = 0;
  for (Index i = 0; i < errors.rows(); ++i) {
    if (weights.cols() == 1 && !has_non_finite(errors.row(i).data(), errors.cols())) {
      shared += weights(i);
      if (is_absolute)
        sums += weights(i) * errors.row(i).cwiseAbs();
      else
        sums += (weights(i) * errors.row(i)).cwiseProduct(errors.row(i));
      continue;
    }
    for (Index c = 0; c < errors.cols(); ++c) {
      const double weight = weights(i, c % weights.cols()), size = std::abs(errors(i, c));
      if (weight == 0 || std::isnan(size)) continue;
      counted[c] += weight;
      sums[c] += weight * size * (is_absolute ? 1 : size);
    }
  }
  counted.array() += shared;
}

void HeldOut::add_hits(Range columns, ConstMatrixRef errors, const Matrix& y,
                       const Matrix& weights) {
  auto sums = part(sums_, columns), counted = part(weights_, columns);
  const Index k = y.cols();
  for (Index i = 0; i < errors.rows(); ++i) {
    if (std::isnan(errors(i, 0))) continue;
    counted.array() += weights(i);
    for (Index s = 0; s < columns.count; ++s)
      sums[s] += weights(i) * is_right(metric, &y(i, 0), errors.row(i).data() + s * k, k);
  }
}

// The predictions are centred block by block, since a large alpha leaves them all but constant.
void HeldOut::add_covariation(Range columns, ConstMatrixRef errors, const Matrix& y,
                              const Matrix& weights) {
  const Index k = y.cols();
  Vector totals = Vector::Zero(errors.cols()), squares = totals, origin, predicted(errors.cols());
  auto products = part(sums_, columns);
  double total = 0;
  const auto for_each_row = [&](auto visit) {
    for (Index i = 0; i < errors.rows(); ++i) {
      if (weights(i) == 0 || std::isnan(errors(i, 0))) continue;
      for (Index c = 0; c < errors.cols(); c += k)
        predicted.segment(c, k) = y.row(i) - errors.row(i).segment(c, k);
      visit(i, weights(i));
    }
  };
  for_each_row([&](Index i, double weight) {
    if (total == 0) origin = predicted;
    total += weight;
    totals += weight * (predicted - origin);
    for (Index c = 0; c < errors.cols(); c += k)
      products.segment(c, k) += weight * y.row(i).cwiseProduct(predicted.segment(c, k));
  });
  if (total == 0) return;
  const Vector means = origin + totals / total;
  for_each_row([&](Index, double weight) { squares += weight * (predicted - means).cwiseAbs2(); });
  merge_spread(columns, Vector::Constant(means.size(), total), means, squares);
}

// Chan's pairwise update.
void HeldOut::merge_spread(Range columns, const Vector& weights, const Vector& means,
                           const Vector& squares) {
  auto own = part(weights_, columns);
  const Vector gaps = means - part(means_, columns),
               shares = (weights.array() > 0).select(weights.cwiseQuotient(own + weights), 0);
  part(spreads_, columns) += squares + own.cwiseProduct(shares).cwiseProduct(gaps.cwiseAbs2());
  part(means_, columns) += shares.cwiseProduct(gaps);
  own += weights;
}

void HeldOut::merge(const HeldOut& other) {
  sums_ += other.sums_;
  if (metric == Metric::correlation)
    merge_spread(columns_of(scales), other.weights_, other.means_, other.spreads_);
  else
    weights_ += other.weights_;
}

void HeldOut::add_blocks(double work_per_row, FunctionRef<void(Index, Index, HeldOut&)> visit,
                         Index most_rows) {
  const Index n = rows.n_samples(), n_threads = threads_for(n * work_per_row);
  // With too few rows to share, the products of each block use the threads.
  const Index n_parts = 2 * n >= n_threads * most_rows ? n_threads : 1;
  std::vector<HeldOut> others(n_parts - 1, *this);
  for (HeldOut& other : others)
    for (Vector* sums : {&other.weights_, &other.sums_, &other.means_, &other.spreads_})
      sums->setZero();
  parallel_ranges(n, 8, n_parts, [&](Index index, Index begin, Index end) {
    const Index step = round_up(ceil_div(end - begin, ceil_div(end - begin + 1, most_rows)), 8);
    for (Index first = begin; first < end; first += step) {
      check_interrupt();
      visit(first, std::min(step, end - first), index ? others[index - 1] : *this);
    }
  });
  for (const HeldOut& other : others) merge(other);
}

void HeldOut::set_squares(Range some, const Vector& squares, double weight) {
  part(sums_, columns_of(some)) = squares;
  part(weights_, columns_of(some)).setConstant(weight);
}

void HeldOut::set_covariation(Range some, const Vector& squares, const Vector& products,
                              double weight) {
  set_squares(some, products, weight);
  part(spreads_, columns_of(some)) = squares;
}

double HeldOut::score(Index column) const {
  const double sum = sums_[column], weight = weights_[column];
  if (metric == Metric::summed_squares || weight == 0) return sum;
  if (metric == Metric::root_error) return std::sqrt(sum / weight);
  if (metric != Metric::r2 && metric != Metric::correlation) return sum / weight;
  const Index t = column % width_;
  const double spread =
      targets_.summed_squares[t] - targets_.total_weight * targets_.offset[t] * targets_.offset[t];
  // A constant target has an R2 of 1 if it is predicted exactly, and otherwise of 0.
  if (metric == Metric::r2) return spread > 0 ? 1 - sum / spread : sum == 0;
  const double scale = spread + weight * means_[column] * means_[column];
  if (!(spread > 0 && spreads_[column] > kRoundingSpread * kRoundingSpread * scale)) return 0;
  return std::clamp(sum / std::sqrt(spread) / std::sqrt(spreads_[column]), -1.0, 1.0);
}

Matrix HeldOut::scores() const {
  return Matrix::NullaryExpr(scales.count, width_,
                             [&](Index s, Index t) { return score(s * width_ + t); });
}

Matrix HeldOut::weights() const { return Matrix::Map(weights_.data(), scales.count, width_); }

Matrix prediction_errors(const Data& data, Index first, Index count, const Solution& path) {
  const Index k = data.n_targets();
  const Matrix y = data.y.middle_rows(first, count).to_matrix();
  Matrix errors(count, path.coef.cols());
  for (Index i = 0; i < count; ++i)
    for (Index c = 0; c < errors.cols(); c += k)
      for (Index t = 0; t < k; ++t) errors(i, c + t) = y(i, t) - path.intercept[c + t];
  add_product(-1, data.x.middle_rows(first, count), path.coef, errors);
  return errors;
}

}  // namespace ridgekit

#include "batch/pool.hpp"

#include <numbers>

#include "batch/pool_likelihood.hpp"
#include "evidence/newton.hpp"
#include "linalg/product.hpp"
#include "linalg/qr.hpp"
#include "linalg/triangular.hpp"
#include "linalg/tridiagonal.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "summary/data_rows.hpp"

namespace ridgekit {
namespace {

constexpr int kMostPoolSteps = 200, kMostPoolHalvings = 30;
// Newton's step from this close, in twice the log likelihood, leaves only rounding.
constexpr double kLastGain = 1e-9;

// Added to the curvature of a relative change, so that rounding cannot move a variance of which the
// data say nothing.
constexpr double kDamping = 1e-7;

// Fixed-point steps go on while they would grow a variance by this factor. They shrink one only at
// first, and by no more than the second: Newton's method finds a zero faster.
constexpr double kFarFactor = 3, kMostShrinking = 1e3;
constexpr int kShrinkingLeaps = 2;
// They stop with fewer residual degrees of freedom, where the noise is on its way to zero.
constexpr double kLeastLeapDof = 1e-3;

// On whitened columns, a scale below the first moves no fitted value noticeably, and at the second
// the noise is the rounding of the groups' differences.
constexpr double kZeroScale = 1e-6, kEndlessScale = 1e13;
// The rounding of what a group tells of a variance, which is near 1, and of a share of the noise.
constexpr double kLeastInformation = 1e-13, kLeastOwnNoise = 1e-9;

// For a symmetric matrix, whose eigenvalues are first raised to `least`.
Matrix symmetric_power(const Matrix& matrix, double power, double least) {
  const auto [values, vectors] = Tridiagonal(matrix).eigensystem();
  const Vector powers = values.cwiseMax(least).array().pow(power);
  return product(Matrix(vectors * powers.asDiagonal()), vectors.transpose());
}

BadInput no_noise_within_groups() {
  return BadInput(
      "X fits y exactly within each group, so the noise cannot be learnt; let fewer columns vary, "
      "or use solve_groups");
}

void require_poolable(const PooledRows& rows, Index n_free, bool fit_intercept) {
  const auto n_seen = std::ranges::count_if(rows.counts, [](Index count) { return count > 0; });
  if (n_seen < 2) throw BadInput("pooling needs rows in two groups or more, but only one has any");
  if (n_free < 1)
    throw BadInput("there are no more rows than coefficients, so none show the noise");
  // The rank rule, on the columns' norms about zero.
  Matrix uncentred = rows.total;
  uncentred.row(0) += rows.total(0, 0) * rows.origin;
  const Vector norms = column_sums(uncentred.cwiseAbs2()).cwiseSqrt();
  const double singular = std::pow(rank_threshold(n_free, rows.width()), -2);
  const auto is_regular = [&](Index size) {
    return scaled_inverse_norm(rows.total.topLeftCorner(size, size), norms.head(size), singular) <
           singular;
  };
  if (is_regular(rows.width())) {
    const Index y = rows.width() - 1;
    Index n_within = rows.n_varying - y;
    for (const Index count : rows.counts) n_within += std::max<Index>(count - rows.n_varying, 0);
    if (n_within > 0 && singular * std::pow(rows.within(y, y) / norms[y], 2) <= 1)
      throw no_noise_within_groups();
    return;
  }
  for (Index j = fit_intercept; j + 1 < rows.width(); ++j)
    if (!is_regular(j + 1))
      throw BadInput("column " + std::to_string(rows.features[j - fit_intercept]) +
                     " of X depends on the others" + (fit_intercept ? " and the intercept" : "") +
                     ", so its mean is undetermined; drop it");
  throw BadInput("X fits y exactly, so there is neither noise nor a spread between groups");
}

// Groups with no more rows than varying columns Z may have Z E Z' = I for one matrix E. The noise
// is then a covariance between them like any other. This seeks E by least squares, on whitened
// rows.
void require_distinct_noise(const PooledRows& rows) {
  const Index q = rows.n_varying, most = std::ranges::max(rows.counts);
  if (most > q) return;
  Vector traces = Vector::Zero(q * q);
  Matrix pairs = zeros(q * q, q * q);
  Strips own(q, q);  // Z'Z
  for (const Strips& head : rows.heads) {
    check_interrupt();
    for (Index a = 0; a < q; ++a) {
      for (Index b = 0; b < q; ++b) {
        own(a, b).setZero();
        for (Index i = 0; i <= std::min(a, b); ++i) own(a, b) += head(i, a) * head(i, b);
        traces[a * q + b] += own(a, b).sum();
      }
    }
    add_product(1, own.flat(), own.flat().transposed(), pairs);
  }
  const Matrix curvature = Matrix::NullaryExpr(
      q * q, q * q, [&](Index e, Index f) { return -pairs(e / q * q + f / q, e % q * q + f % q); });
  const double n = std::reduce(rows.counts.begin(), rows.counts.end());
  if (traces.dot(NewtonStep(traces, curvature).step) < (1 - kLeastOwnNoise) * n) return;
  throw BadInput(std::string(most == 1 ? "every group has one row"
                                       : "no group has more rows than varying coefficients") +
                 ", so the noise cannot be told from the spread between groups; let fewer columns "
                 "vary, or use posterior");
}

// It works on whitened columns, where no start or threshold depends on their units.
class Pooler {
 public:
  Pooler(PooledRows& rows, Index n_free)
      : rows_(rows),
        n_free_(n_free),
        q_(rows.n_varying),
        y_(rows.width() - 1),
        basis_(Matrix::Identity(y_ + 1, y_ + 1)),
        here_(start()) {}

  // Returns whether it converged.
  bool climb() {
    require_distinct_noise(rows_);
    here_.differentiate(rows_, n_free_);
    const auto scales = here_.spread.scales.asDiagonal();
    is_determined_ = Tridiagonal(scales * here_.expected * scales).least_eigenvalue() >=
                     kLeastInformation * rows_.order.size();
    for (int n_leaps = 0; n_leaps < kMostPoolSteps && leap(n_leaps < kShrinkingLeaps);) ++n_leaps;
    take_out_mean();
    for (int n_steps = 0; n_steps < kMostPoolSteps; ++n_steps) {
      const NewtonStep newton(here_.gradient, damped_hessian());
      if (here_.gradient.dot(newton.step) > kLastGain + rounding()) {
        if (!backtrack(newton.step, -rounding())) return false;
      } else if (newton.escape.size() == 0 || !backtrack(newton.escape, kLastGain + rounding())) {
        Spread last = stepped(newton.step);
        last.scales = (last.scales.array() < kZeroScale).select(0, last.scales);
        move_to(std::move(last), -kLastGain - rounding());
        return true;
      }
    }
    return false;
  }

  PooledGroups results(bool fit_intercept, double log_weights, bool is_converged) const;

 private:
  void transform(const Matrix& by) {
    rows_.transform(by);
    basis_ = product(basis_, by);
  }

  // An average group's own estimate counts as much as the mean.
  PoolPoint start() {
    transform(transpose_of(inverse_transposed(rows_.total)));
    const Vector scales = Vector::Constant(q_, std::sqrt(rows_.order.size()));
    return {rows_, {Matrix::Identity(q_, q_), scales}, n_free_};
  }

  // From y, so that its residual is no small difference however far the groups lie apart.
  void take_out_mean() {
    Matrix by = Matrix::Identity(y_ + 1, y_ + 1);
    by.col(y_) = here_.inverse.col(y_) / here_.inverse(y_, y_);
    transform(by);
    move_to(here_.spread, -kInfinity);
  }

  // Of the value. Each group adds that of its largest scale.
  double rounding() const {
    const double of_groups = std::sqrt(rows_.order.size()) * here_.spread.scales[0];
    return 16 * kEpsilon * (4 * (std::abs(here_.value) + n_free_) + of_groups);
  }

  double groups_dof() const {
    return here_.spread.scales.cwiseAbs2().dot(here_.expected.diagonal());
  }

  Matrix damped_hessian() const {
    Matrix hessian = here_.hessian;
    for (Index i = 0, e = 0; i < q_; e += ++i)
      hessian.diagonal().segment(e, i + 1).array() -=
          kDamping / (std::pow(here_.spread.scales[i], 2) + rows_.order.size());
    return hessian;
  }

  bool move_to(Spread spread, double least_gain) {
    PoolPoint next(rows_, std::move(spread), n_free_);
    if (!(next.value > here_.value + least_gain)) return false;
    if (next.spread.scales[0] > kEndlessScale) throw no_noise_within_groups();
    here_ = std::move(next);
    here_.differentiate(rows_, n_free_);
    return true;
  }

  Spread stepped(const Vector& step) const {
    Matrix root = here_.spread.scales.asDiagonal();
    for (Index i = 0, e = 0; i < q_; e += ++i) root.row(i).head(i + 1) += step.segment(e, i + 1);
    return here_.spread.moved_to(root);
  }

  bool backtrack(Vector step, double least_gain) {
    for (int halving = 0; halving < kMostPoolHalvings; ++halving, step /= 2)
      if (move_to(stepped(step), least_gain)) return true;
    return false;
  }

  // MacKay's fixed-point step, for a matrix.
  bool leap(bool may_shrink) {
    if (n_free_ - groups_dof() < kLeastLeapDof) return false;
    const auto scales = here_.spread.scales.asDiagonal();
    const Matrix whitener = symmetric_power(scales * here_.expected * scales, -0.5, kLastGain);
    const Matrix growth =
        product(product(whitener, Matrix(scales * here_.observed * scales)), whitener);
    const Tridiagonal form(growth);
    return (form.greatest_eigenvalue() > kFarFactor ||
            (may_shrink && form.least_eigenvalue() < 1 / kFarFactor)) &&
           move_to(here_.spread.moved_to(scales * symmetric_power(growth, 0.5, 1 / kMostShrinking)),
                   0);
  }

  void put_groups(const Matrix& loadings, const Matrix& mean_root, const Indices& places,
                  PooledGroups& result) const;

  PooledRows& rows_;
  const Index n_free_, q_, y_;
  Matrix basis_;  // the rows' columns are the original ones times this
  PoolPoint here_;
  bool is_determined_ = true;
};

PooledGroups Pooler::results(bool fit_intercept, double log_weights, bool is_converged) const {
  const Index p = std::ssize(rows_.features), n_groups = std::ssize(rows_.order);
  const Matrix whitener = product(basis_, here_.inverse);
  const double root_squares = std::abs(1 / whitener(y_, y_)),
               deviation = root_squares / std::sqrt(n_free_);
  // To the features in their own order, and then the intercept about the origin.
  Indices places = rows_.features;
  if (fit_intercept) places.insert(places.begin(), p);
  const auto in_order = [&](const Matrix& by_column) {
    Matrix ordered = Matrix::Zero(p + 1, by_column.cols());
    put_rows(by_column, places, ordered);
    return ordered;
  };
  const Vector origin = in_order(rows_.origin.head(y_).transpose()).col(0).head(p);
  const auto about_zero = [&](Matrix ordered) {
    ordered.row(p) -= product(origin, ordered.topRows(p));
    return ordered;
  };
  const Matrix mean_root = in_order(whitener.topLeftCorner(y_, y_));
  Vector mean = about_zero(in_order(whitener.topRightCorner(y_, 1) / -whitener(y_, y_))).col(0);
  mean[p] += rows_.origin[y_];
  const Spread& spread = here_.spread;
  const Matrix loadings = about_zero(in_order(
      product(basis_.topLeftCorner(y_, q_), spread.axes.transpose()) * spread.scales.asDiagonal()));
  places.resize(q_);
  std::ranges::rotate(places, places.begin() + fit_intercept);
  const Matrix of_varying = deviation * take_rows(loadings, places),
               of_mean = deviation * about_zero(mean_root);

  PooledGroups result{mean.replicate(n_groups, 1),
                      Vector(of_mean.rowwise().norm()).replicate(n_groups, 1),
                      rows_.counts,
                      product(of_varying, of_varying.transpose()),
                      Posterior(p, 1),
                      is_converged,
                      is_determined_};
  mirror_upper(result.between_covariance);
  put_groups(of_varying, take_rows(of_mean, places), places, result);

  Posterior& pooled = result.mean;
  pooled.solution.coef = mean.head(p).transpose();
  pooled.solution.intercept[0] = mean[p];
  pooled.solution.methods = kQr;
  pooled.solution.n_samples = {n_free_ + y_};
  pooled.covariance.parts.push_back(
      {{0}, origin, transpose_of(mean_root), Matrix::Ones(y_, 1), Matrix(0, p + 1)});
  pooled.covariance.scales[0] = deviation;
  pooled.noise_covariance = pooled.noise_variance.setConstant(deviation * deviation);
  // The errors are those of a known covariance, and at the peak the chi-square is its expectation.
  pooled.noise_is_given = true;
  pooled.effective_dof[0] = y_ + groups_dof();
  pooled.rss[0] = pooled.residual_dof[0] = n_free_ + y_ - pooled.effective_dof[0];
  pooled.unexplained_squares = pooled.rss.cwiseProduct(pooled.noise_variance);
  const double log_units = log_gram_determinant(basis_.topLeftCorner(y_, y_)) +
                           n_free_ * std::log(std::pow(basis_(y_, y_), 2));
  pooled.log_evidence = (log_weights + here_.value + log_units -
                         n_free_ * (1 + std::log(2 * std::numbers::pi / n_free_))) /
                        2;
  return result;
}

// Both matrices have a row for each of the coefficients at `places`, in units of the noise.
void Pooler::put_groups(const Matrix& loadings, const Matrix& mean_root, const Indices& places,
                        PooledGroups& result) const {
  const Matrix gains = loadings * here_.spread.scales.asDiagonal();
  // The scores are of the whitened y, whose residual has the norm 1.
  const double to_noise = std::copysign(std::sqrt(n_free_), basis_(y_, y_));
  const auto put_strips = [&](Index, Index begin, Index end) {
    GroupTerms terms(rows_, here_.spread);
    for (Index s = begin; s < end; ++s) {
      terms.whiten(rows_.heads[s]);
      terms.find_scores(here_.inverse);
      Strips variances = terms.effect_variances(loadings);
      const auto groups = std::span(rows_.order).subspan(s * kStripGroups);
      for (Index row = 0; row < q_; ++row) {
        const auto moved_by = [&](Index column) {
          Strip sum = Strip::Zero();
          for (Index a = 0; a < q_; ++a) sum += gains(row, a) * terms.scores(a, column);
          return sum;
        };
        for (Index c = 0; c < y_; ++c)
          variances(row, 0) += (mean_root(row, c) - moved_by(c)).square();
        const Strip effects = to_noise * moved_by(y_), errors = variances(row, 0).sqrt();
        for (Index i = 0; i < std::min(kStripGroups, std::ssize(groups)); ++i) {
          result.coef(groups[i], places[row]) += effects[i];
          result.coef_std(groups[i], places[row]) = errors[i];
        }
      }
    }
  };
  parallel_ranges(std::ssize(rows_.heads), 1, threads_for_strips(rows_), put_strips);
}

}  // namespace

PooledGroups pool_groups(const Data& data, const Grouping& grouping, const Indices& varying,
                         bool fit_intercept) {
  PooledRows rows(data, grouping, varying, fit_intercept);
  const Index n_free = std::reduce(rows.counts.begin(), rows.counts.end()) - (rows.width() - 1);
  require_poolable(rows, n_free, fit_intercept);
  const double total_squares =
      rows.total.rightCols(1).bottomRows(rows.width() - fit_intercept).squaredNorm();
  const Index p = data.n_features();
  Vector to_mean = Vector::Zero(p);
  if (fit_intercept)
    put_columns(rows.total.row(0).segment(1, p) / rows.total(0, 0), rows.features, to_mean);
  Pooler pooler(rows, n_free);
  const bool is_converged = pooler.climb();
  PooledGroups result = pooler.results(fit_intercept, DataRows(data).log_weights(), is_converged);
  result.mean.total_squares[0] = total_squares;
  // The origin so far is one of the rows, which a result must not keep.
  CovariancePart& part = result.mean.covariance.parts[0];
  const Vector mean = part.origin + to_mean;
  part.root.col(p) += product(part.root.leftCols(p), Vector(mean - part.origin).transpose());
  part.origin = mean;
  return result;
}

}  // namespace ridgekit

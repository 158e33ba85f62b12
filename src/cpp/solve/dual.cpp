#include "solve/dual.hpp"

#include "linalg/product.hpp"
#include "linalg/qr.hpp"
#include "linalg/triangular.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "solve/ladder.hpp"
#include "solve/solve.hpp"

namespace ridgekit {
namespace {

// The condition of a QR factor up to which refinement with it converges safely.
constexpr double kDualQrLimit = 1e11;

// The ridge problem that FeatureRows leaves: B' w = y, with B a row per feature.
class DualSystem {
 public:
  DualSystem(const FeatureRows& features, const Data& data, const Semidefinite& prior)
      : features_(features),
        prior_(prior),
        design_(features, false),
        identity_(features.n_features),
        threshold_(rank_threshold(std::ssize(features.samples()), features.n_rows)) {
    const Matrix sample = data.x.middle_rows(features.samples()[0], 1).to_matrix();
    double level = 0;
    for (Index j = 0; j < sample.cols(); ++j)
      if (prior.diagonal(j) > 0) level = std::max(level, sample(j) * sample(j) / prior.diagonal(j));
    negligible_ =
        4 * threshold_ * threshold_ *
        (level * features.sample_weights().sum() + design_.moments().summed_squares.sum());
  }

  // `start` is the prior mean of the penalised features, or empty.
  Solution solve(const Matrix& y, const Vector& shifts, const Matrix& start) {
    const auto start_of = [&](const Indices& part) {
      return start.size() ? take_columns(start, part) : Matrix();
    };
    Solution solution(features_.n_rows, y.cols());
    std::vector<Indices> unsafe;
    const auto use_factor = [&](const GramFactor& factor, const Indices& part) {
      if (!clears_rank(factor.condition, take_columns(shifts, part).minCoeff())) {
        for (const Index c : part) unsafe.push_back({c});
        return;
      }
      const double contraction =
          factor.condition > kDirectLimit || start.size() ? kEpsilon * factor.condition : 0;
      solution.methods |= factor.method | (contraction > 0 ? kRefinement : 0u);
      put_columns(iterate(take_columns(y, part), take_columns(shifts, part), start_of(part),
                          factor.apply_inverse, contraction),
                  part, solution.coef);
    };
    const Penalty penalty(identity_);
    for (const Indices& part :
         for_each_gram_factor(design_.moments(), penalty, shifts, kRefinementLimit, use_factor)) {
      const QrFactor factor(design_, penalty, shifts[part[0]], Matrix(y.rows(), 0));
      const double condition = factor.condition();
      if (!(condition <= kDualQrLimit && clears_rank(condition * condition, shifts[part[0]]))) {
        unsafe.push_back(part);
        continue;
      }
      solution.methods |= kQr | kRefinement;
      const auto apply_inverse = [&](MatrixRef b) { solve_factored(factor.triangle(), b); };
      put_columns(iterate(take_columns(y, part), take_columns(shifts, part), start_of(part),
                          apply_inverse, 1),
                  part, solution.coef);
    }
    if (!unsafe.empty()) solve_by_basis(y, shifts, start, unsafe, solution);
    if (shifts.minCoeff() > negligible_) return solution;
    for (const Indices& part : group_by_shift(shifts))
      if (const double shift = shifts[part[0]]; shift <= negligible_ && breaks_rank_rule(shift))
        for (const Index c : part) solution.is_rank_deficient[c] = true;
    return solution;
  }

 private:
  // Whether the least eigenvalue is safely above the rounding of the uncentred features.
  bool clears_rank(double condition, double shift) const {
    const double least_diagonal = design_.moments().gram().diagonal().minCoeff() + shift;
    return std::max(least_diagonal / condition, shift) > negligible_;
  }

  const Vector& norms() {
    if (norms_.size() == 0) norms_ = features_.feature_norms();
    return norms_;
  }

  bool is_unpenalised(Index j, double shift) {
    return shift == 0 || std::sqrt(shift * prior_.diagonal(j)) <= threshold_ * norms()[j];
  }

  Index n_unpenalised(double shift) {
    Index count = 0;
    for (Index j = 0; j < features_.n_rows; ++j)
      count += prior_.diagonal(j) > 0 && is_unpenalised(j, shift);
    return count;
  }

  // Only features beside which the prior is lost in rounding can be undetermined. They are, if they
  // are dependent once the others have explained what their own prior lets them.
  bool breaks_rank_rule(double shift) {
    const Index n = features_.n_features, n_loose = n_unpenalised(shift);
    if (n_loose == 0 || n_loose > n) return n_loose > n;
    Matrix loose = zeros(n + n_loose, n_loose);
    Vector loose_norms(n_loose), factors = Vector::Zero(features_.n_rows), row(n);
    for (Index j = 0, place = 0; j < features_.n_rows; ++j) {
      const double root = std::sqrt(shift * prior_.diagonal(j));
      if (prior_.diagonal(j) == 0) continue;
      if (!is_unpenalised(j, shift)) {
        factors[j] = 1 / root;
        continue;
      }
      double unused;
      features_.read(j, row, &unused);
      loose.col(place).head(n) = row;
      loose(n + place, place) = root;
      loose_norms[place++] = norms()[j];
    }
    const auto are_dependent = [&](double share) {
      const double singular = std::pow(share / threshold_, 2);
      return !(scaled_inverse_norm(triangle_of(loose), loose_norms, singular) < singular);
    };
    // The others leave at least this share of any direction.
    if (!are_dependent(1 / std::hypot(1, factors.cwiseProduct(norms()).stableNorm()))) return false;
    Matrix explained = Matrix::Identity(n, n);
    RowBlock block(features_, 128);
    block.for_each(0, features_.n_rows, [&](Index first) {
      absorb_rows(Matrix(factors.segment(first, block.size()).asDiagonal() * block.rows()),
                  explained);
    });
    solve_upper_transposed(explained, loose.topRows(n));
    return are_dependent(1);
  }

  // Adds (B step) / prior to `coef` in one pass, and returns B' coef if asked.
  Matrix advance(const Matrix& step, bool returns_fitted, Matrix& coef) const {
    if (const auto& x = features_.whole()) {
      const Matrix amounts = features_.expand(step);
      const bool is_thin = x->is_native() && x->lies_by_rows() && step.cols() > 1;
      const Matrix change = is_thin ? transpose_of(product(amounts.transpose(), *x))
                                    : product(x->transposed(), amounts);
      coef += features_.variances().asDiagonal() * change;
      return returns_fitted ? features_.reduce_targets(product(*x, coef)) : Matrix();
    }
    const Index n_parts = threads_for_pass(features_, step.cols());
    std::vector<Matrix> parts(n_parts, Matrix::Zero(step.rows(), step.cols()));
    parallel_ranges(features_.n_rows, 8, n_parts, [&](Index part, Index begin, Index end) {
      RowBlock block(features_, 128);
      block.for_each(begin, end, [&](Index first) {
        Matrix change = Matrix::Zero(block.size(), step.cols());
        add_product(1, block.rows(), step, change, Part::whole, &block.upcoming);
        for (Index j = 0; j < block.size(); ++j)
          coef.row(first + j) += block.weight(j) * change.row(j);
        if (returns_fitted)
          add_product(1, block.rows().transpose(), coef.middleRows(first, block.size()),
                      parts[part]);
      });
    });
    for (Index part = 1; part < n_parts; ++part) parts[0] += parts[part];
    return std::move(parts[0]);
  }

  Matrix fitted_by(Matrix coef) const {
    return advance(Matrix::Zero(features_.n_features, coef.cols()), true, coef);
  }

  // Corrections go to the coefficients themselves, so each rounding error amounts to a small
  // relative change of one feature. A contraction of zero asks for no refinement.
  Matrix iterate(const Matrix& y, const Vector& shifts, const Matrix& start,
                 ApplyInverse apply_inverse, double contraction) const {
    Matrix dual = y, coef = start.size() ? start : zeros(features_.n_rows, y.cols());
    if (start.size()) dual -= fitted_by(coef);
    apply_inverse(dual);
    Matrix fitted = advance(dual, contraction > 0, coef);
    if (contraction == 0) return coef;
    const auto relative = [](const Matrix& part, const Matrix& whole) {
      return (part.cwiseAbs().colwise().maxCoeff().array() /
              (whole.cwiseAbs().colwise().maxCoeff().array() + std::numeric_limits<double>::min()))
          .maxCoeff();
    };
    for (Convergence convergence(contraction, 1e-13);;) {
      Matrix step = y - fitted - dual * shifts.asDiagonal();
      const double misfit = relative(step, y);
      apply_inverse(step);
      dual += step;
      const bool is_last = convergence.is_done_after(std::max(misfit, relative(step, dual)));
      fitted = advance(step, !is_last, coef);
      if (is_last) return coef;
    }
  }

  void solve_by_basis(const Matrix& y, const Vector& shifts, const Matrix& start,
                      const std::vector<Indices>& parts, Solution& solution) {
    const Index p = features_.n_rows;
    require_memory(3.0 * p * y.rows(), "the pivoted QR factor of this singular problem",
                   "use a larger alpha");
    Matrix columns = uninitialised(p, y.rows());
    Vector scales(p);
    RowBlock block(features_, 128);
    block.for_each(0, p, [&](Index first) {
      for (Index j = 0; j < block.size(); ++j)
        columns.row(first + j) =
            (scales[first + j] = std::sqrt(block.weight(j))) * block.rows().row(j);
    });
    // A prior tames rounding noise, so with one a column is judged against its own size, not its
    // mean's.
    const Vector raw = norms().cwiseProduct(scales), own_sizes = columns.rowwise().norm();
    double least_shift = kInfinity;
    for (const Indices& part : parts) least_shift = std::min(least_shift, shifts[part[0]]);
    const bool is_tamed = 2 * n_unpenalised(least_shift) < y.rows();
    const ColumnBasis basis(
        std::move(columns),
        is_tamed ? Vector((own_sizes.array() > threshold_ * raw.array()).select(own_sizes, raw))
                 : raw,
        threshold_);
    solution.methods |= kPivotedQr;
    solution.rank = basis.rank();
    const Vector inverse_scales = (scales.array() > 0).select(scales.cwiseInverse(), 0);
    for (const Indices& part : parts) {
      const double shift = shifts[part[0]];
      const Matrix mean =
          start.size() ? Matrix(inverse_scales.asDiagonal() * take_columns(start, part)) : Matrix();
      const Matrix coef =
          scales.asDiagonal() * basis.least_squares(take_columns(y, part), shift, mean);
      put_columns(coef, part, solution.coef);
      const bool loses_a_column =
          (own_sizes.array().max(std::sqrt(shift)) <= threshold_ * raw.array()).any();
      if (loses_a_column || n_unpenalised(shift) > basis.rank())
        for (const Index c : part) solution.is_rank_deficient[c] = true;
    }
  }

  const FeatureRows& features_;
  const Semidefinite& prior_;
  Design design_;
  Semidefinite identity_;
  double threshold_;
  double negligible_;  // an eigenvalue above this is not rounding
  Vector norms_;
};

// Fits the intercept and the unpenalised features to what the others leave.
void fit_free_part(const FeatureRows& features, const ArrayView& x, Matrix residuals,
                   const Matrix& prior_mean, bool fit_intercept, Solution& solution) {
  const Indices &samples = features.samples(), &free = features.free_features();
  if (free.empty() && !fit_intercept) return;
  add_product(-1, x, solution.coef, residuals);
  const Matrix y = take_rows(residuals, samples);
  if (!y.allFinite()) {
    features.explain_non_finite();
    throw out_of_range("the fit", "too large");
  }
  const Vector& weights = features.sample_weights();
  if (free.empty()) {
    solution.intercept =
        y.row(0) + product(weights, Matrix(y.rowwise() - y.row(0))) / weights.sum();
    return;
  }
  Matrix x_free(y.rows(), std::ssize(free));
  for (Index i = 0; i < x_free.rows(); ++i)
    for (Index f = 0; f < x_free.cols(); ++f) x_free(i, f) = x(samples[i], free[f]);
  const Solution part = solve_columns(
      DataRows({x_free, y, weights.transpose()}), Semidefinite(x_free.cols()),
      {Vector::Zero(y.cols()), {}, {}, prior_mean.size() ? take_rows(prior_mean, free) : Matrix()},
      fit_intercept);
  for (Index f = 0; f < x_free.cols(); ++f) solution.coef.row(free[f]) = part.coef.row(f);
  solution.intercept = part.intercept;
  solution.methods |= part.methods;
  if (part.is_rank_deficient[0]) solution.is_rank_deficient = part.is_rank_deficient;
}

Solution solve_with_prior(const DataRows& rows, const Semidefinite& prior, const Columns& columns,
                          bool fit_intercept) {
  const FeatureRows features(rows, prior, fit_intercept);
  if (features.samples().empty()) throw NoData();
  const Data& data = rows.data();

  const AnchoredTargets targets(rows, features, columns, fit_intercept);
  const Matrix& y = targets.y;
  const Matrix reduced = features.reduce_targets(y);
  Matrix start = columns.prior_mean;
  for (const Index j : start.size() ? features.free_features() : Indices()) start.row(j).setZero();
  Solution solution(rows.n_features, y.cols());
  if (start.size()) solution.coef = start;
  if (features.n_features > 0) {
    solution = DualSystem(features, data, prior).solve(reduced, columns.shifts, start);
  } else {
    data.check_all();
    for (Index c = 0; c < y.cols(); ++c) solution.is_rank_deficient[c] = columns.shifts[c] == 0;
  }
  fit_free_part(features, targets.x, y, columns.prior_mean, fit_intercept, solution);
  if (fit_intercept)
    solution.intercept += targets.y_origin - product(targets.x_origin, solution.coef);
  solution.methods |= kDual;
  solution.n_samples = {std::ssize(features.samples())};
  return solution;
}

}  // namespace

Solution solve_dual(const DataRows& rows, const Semidefinite& prior, const Columns& columns,
                    bool fit_intercept) {
  require_memory(3.0 * (rows.n_features + rows.n_rows) * (columns.size() + 1), "the coefficients",
                 "fit fewer targets or alphas at a time");
  if (prior.is_identity()) return solve_with_prior(rows, prior, columns, fit_intercept);
  // Without a shift the prior plays no part, and the shortest solution is the Euclidean one.
  const Semidefinite identity(prior.size());
  Indices parts[2];
  for (Index c = 0; c < columns.size(); ++c) parts[columns.shifts[c] > 0].push_back(c);
  Solution solution(rows.n_features, columns.size());
  for (const bool is_shifted : {false, true}) {
    if (parts[is_shifted].empty()) continue;
    const auto part = solve_with_prior(rows, is_shifted ? prior : identity,
                                       columns.subset(parts[is_shifted]), fit_intercept);
    solution.put(part, parts[is_shifted]);
    solution.n_samples = part.n_samples;
  }
  return solution;
}

AnchoredTargets::AnchoredTargets(const DataRows& rows, const FeatureRows& features,
                                 const Columns& columns, bool fit_intercept)
    : x_origin(Vector::Zero(rows.n_features)),
      y_origin(Vector::Zero(rows.n_targets)),
      x(rows.data().x),
      y(rows.n_rows, rows.n_targets),
      shifted_(x, x_origin) {
  rows.read_targets(0, y);
  const Index anchor = features.samples()[0];
  if (fit_intercept) {
    y_origin = y.row(anchor);
    y.rowwise() -= y_origin;
  }
  if (features.whole()) {
    x_origin = features.origin();
    x = *features.whole();
  } else if (fit_intercept && (columns.prior_mean.size() || !features.free_features().empty())) {
    x.middle_rows(anchor, 1).copy_to(x_origin.data(), x_origin.size());
    x = shifted_;
  }
  y = columns.from_targets(y);
  y_origin = columns.from_targets(y_origin);
}

bool prior_mean_swamps(const Data& data, const Matrix& prior_mean) {
  if (prior_mean.size() == 0) return false;
  const auto largest = [](const Matrix& values) {
    return values.array().isNaN().select(0, values).cwiseAbs().maxCoeff();
  };
  return largest(product(data.x, prior_mean)) > 1e5 * largest(data.y.to_matrix());
}

}  // namespace ridgekit

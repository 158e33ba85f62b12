#include "lasso/lasso.hpp"

#include "factor/qr_factor.hpp"
#include "lasso/active_set.hpp"
#include "lasso/descent.hpp"
#include "linalg/cholesky.hpp"
#include "linalg/product.hpp"
#include "linalg/triangular.hpp"
#include "model/observed.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "system/coupled.hpp"
#include "system/gradient.hpp"
#include "system/residuals.hpp"
#include "system/solve.hpp"

namespace ridgekit {
namespace {

// Beyond this, the few columns that a fit to sparse X touches cost less than the whole Gram matrix.
constexpr Index kMostSparseGramFeatures = 500;
// A fit on residuals passes over a dense X about five times, and each value read from memory takes
// as long as 40 multiply-adds.
constexpr double kPassesCost = 5 * 40;

// With this share of the features active, the whole Gram matrix is cheaper after all.
constexpr double kMostActiveShare = 0.4;

// Scales beyond this number repay a factor of the whole Gram matrix, which bounds every face's.
constexpr Index kFewScales = 8;

bool allows_whole_gram(const Data& data) {
  const double p = data.n_features();
  return p <= data.n_samples() && fits_in_memory(6 * p * p);
}

// Of the Gram matrix with unit columns, less those that are constant.
double whole_inverse_norm(Matrix gram) {
  gram.diagonal() = (gram.diagonal().array() > 0).select(gram.diagonal(), 1);
  const Vector norms = gram.diagonal().cwiseSqrt();
  return cholesky(gram) ? std::max(scaled_inverse_norm(gram, norms, 0), 1.0) : kInfinity;
}

class Lasso {
 public:
  Lasso(const Data& data, const Model& model, const LassoArguments& arguments,
        const Moments* known = nullptr)
      : data_(data),
        known_(known),
        model_(model),
        arguments_(arguments),
        p_(data.n_features()),
        k_(data.n_targets()),
        n_fits_(arguments.scales.size()),
        prior_mean_(model.prior_mean.size() ? model.prior_mean : Matrix::Zero(p_, k_)),
        variances_(model.noise_variances()),
        path_{Solution(p_, n_fits_ * k_), Vector::Zero(n_fits_ * k_), Vector::Zero(n_fits_ * k_)} {}

  LassoPath run() {
    const std::vector<Indices> groups = separable_groups(data_, model_);
    if (groups.empty()) {
      solve_coupled();
    } else if (groups.size() == 1 && !model_.has_separate_targets()) {
      solve_kronecker();
    } else {
      for (const Indices& group : groups)
        solve_separable(DataRows(data_, group), group.empty() ? index_range(k_) : group);
      if (path_.solution.methods == 0) throw NoData();
    }
    path_.solution = require_finite(std::move(path_.solution));
    return std::move(path_);
  }

 private:
  // Fits each scale, on the coefficients of `targets` flattened by rows. `loss` is that of scale 1.
  // It, `ridge` and the gaps are in units of `variance`. Only a prior that is not in `ridge` may
  // make the quadratic depend on the scale. False if it outgrows `stopping_`.
  bool follow_path(const Indices& targets, double variance, const Vector& ridge, ExactLoss loss,
                   FunctionRef<Quadratic&(double)> quadratic_at, double inverse_norm = kInfinity) {
    const Index m = std::ssize(targets);
    const auto flat = [&](const Matrix& by_target) {
      return Vector(take_columns(by_target, targets).reshaped<Eigen::RowMajor>());
    };
    const Vector mean = flat(prior_mean_),
                 l1 = variance * arguments_.l1.replicate(m, 1).reshaped<Eigen::ColMajor>();
    const double shift = loss.shift;
    loss.shift *= arguments_.scales.minCoeff();
    const Magnitudes magnitudes{loss.target_norm(), loss.cancellation(),
                                loss.summary.moments().n_samples, inverse_norm};
    const bool varies = loss.target_prior || !loss.feature_prior.is_diagonal();
    Quadratic* quadratic = nullptr;
    Trail trail;
    Vector coef = arguments_.start.size() ? flat(arguments_.start) : mean;
    for (Index s = 0; s < n_fits_; ++s) {
      const double scale = arguments_.scales[s];
      loss.shift = scale * shift;
      const Kinks kinks{scale * l1, mean, arguments_.is_positive};
      if (s == 0 || varies) {
        quadratic = &quadratic_at(scale);
        trail = {};
      }
      Progress progress =
          descend(*quadratic, scale * ridge, kinks, magnitudes, stopping_, trail, coef);
      if (progress.is_outgrown) return false;
      path_.solution.methods |= kCoordinateDescent;
      if (!progress.is_converged && progress.sweeps < stopping_.max_sweeps && coef.allFinite()) {
        finish_by_active_set(loss, kinks, stopping_.max_sweeps, coef, progress);
        path_.solution.methods |= kRefinement;
      }
      if (!progress.is_converged) path_.solution.methods |= kUnconverged;
      for (Index t = 0; t < m; ++t) {
        const Index column = s * k_ + targets[t];
        for (Index j = 0; j < p_; ++j) path_.solution.coef(j, column) = coef[j * m + t];
        path_.solution.is_rank_deficient[column] = progress.is_rank_deficient;
        path_.sweeps[column] = progress.sweeps;
        path_.gaps[column] = progress.gap / variance;
      }
    }
    return true;
  }

  // Makes a rounded prior annul exactly what it and these rows of X both nearly annul.
  void share_null_space(Summary& summary) {
    const Penalty penalty(model_.feature_prior);
    if (!penalty.has_rounded_null_space()) return;
    Matrix root = penalty.root();
    annul_common_null_space(summary, penalty, rank_threshold(summary.moments().n_samples, p_),
                            root);
    model_.feature_prior.replace_root(std::move(root));
  }

  // Of target t, which is number c in `summary`.
  ExactLoss separate_loss(Summary& summary, Index c, Index t) const {
    return {summary, {c}, one_, model_.feature_prior, nullptr, model_.rotation.shifts[t]};
  }

  void set_intercepts(const Moments& moments, const Indices& targets) {
    for (Index s = 0; s < n_fits_; ++s) {
      const auto intercepts =
          intercepts_for(moments, {Vector::Zero(std::ssize(targets))},
                         take_columns(path_.solution.coef.middleCols(s * k_, k_), targets));
      for (size_t t = 0; t < targets.size(); ++t)
        path_.solution.intercept[s * k_ + targets[t]] = intercepts[t].rounded();
    }
  }

  // False if too many coefficients turn out to be active.
  bool solve_on_residuals(const DataRows& rows, const Indices& targets, const Vector& precisions) {
    const auto quadratic = quadratic_on_residuals(rows, model_.fit_intercept);
    if (!quadratic) return true;
    Summary summary(rows, quadratic->moments());
    for (Index c = 0; c < std::ssize(targets); ++c) {
      const Index t = targets[c];
      quadratic->set_target(c, model_.prior_mean.size() ? Vector(prior_mean_.col(t)) : Vector());
      if (!follow_path({t}, variances_[t], model_.rotation.shifts[t] * precisions,
                       separate_loss(summary, c, t),
                       [&](double) -> Quadratic& { return *quadratic; }))
        return false;
    }
    set_intercepts(summary.moments(), targets);
    return true;
  }

  void solve_separable(const DataRows& rows, const Indices& targets) {
    const Semidefinite& prior = model_.feature_prior;
    const Vector precisions = Vector::NullaryExpr(
        p_, [&](Index j) { return prior.is_diagonal() ? prior.diagonal(j) : 0; });
    for (Index s = 0; s < n_fits_; ++s)
      put_columns(take_columns(prior_mean_, targets), targets,
                  path_.solution.coef.middleCols(s * k_, k_));
    if (prior.is_diagonal() && !known_ && !prefers_whole_gram(data_, n_fits_ * rows.n_targets)) {
      stopping_ = arguments_.stopping;
      if (!data_.x.is_sparse() && allows_whole_gram(data_))
        stopping_.most_active = kMostActiveShare * p_;
      if (solve_on_residuals(rows, targets, precisions)) return;
    }
    stopping_ = arguments_.stopping;
    Summary summary(rows, known_ ? *known_ : summarise(rows, model_.fit_intercept));
    const Moments& moments = summary.moments();
    if (moments.n_samples == 0) return;
    share_null_space(summary);
    const Matrix gram = whole_gram(moments), means = take_columns(prior_mean_, targets),
                 minus_gradients = moments.cross() - product(gram, means);
    const Vector constants = moments.centred_squares().segment(p_, minus_gradients.cols()) -
                             column_sums(means.cwiseProduct(moments.cross() + minus_gradients));
    const Penalty penalty(prior);
    const double inverse_norm =
        prior.is_diagonal() && n_fits_ > kFewScales ? whole_inverse_norm(gram) : kInfinity;
    std::unique_ptr<Quadratic> quadratic;
    for (Index c = 0; c < std::ssize(targets); ++c) {
      const double shift = model_.rotation.shifts[targets[c]];
      follow_path(
          {targets[c]}, variances_[targets[c]], shift * precisions,
          separate_loss(summary, c, targets[c]),
          [&](double scale) -> Quadratic& {
            return *(quadratic =
                         quadratic_on_gram(gram, one_, prior.is_diagonal() ? nullptr : &penalty,
                                           scale * shift, minus_gradients.col(c), constants[c]));
          },
          inverse_norm);
    }
    set_intercepts(moments, targets);
  }

  // All the coefficients together. `summary` is of the flattened ones where `noise_root` is 1 x 1.
  void solve_tied(Summary& summary, const Matrix& noise_root) {
    const Moments& moments = summary.moments();
    const Matrix noise = product(noise_root.transpose(), noise_root);
    const Matrix gram = whole_gram(moments);
    const Matrix misfit =
        moments.cross() - product(gram, Matrix::Map(prior_mean_.data(), gram.rows(), noise.rows()));
    const Vector minus_gradient = product(misfit, noise).reshaped<Eigen::RowMajor>();
    const ExactLoss loss{
        summary, index_range(noise.rows()), noise_root, model_.feature_prior, &model_.target_prior,
        1};
    const Penalty penalty = loss.penalty();
    std::unique_ptr<Quadratic> quadratic;
    follow_path(index_range(k_), 1, Vector::Zero(p_ * k_), loss, [&](double scale) -> Quadratic& {
      return *(quadratic = quadratic_on_gram(gram, noise, &penalty, scale, minus_gradient, kNaN));
    });
  }

  void solve_kronecker() {
    const DataRows rows(data_);
    Summary summary(rows, model_.fit_intercept);
    if (summary.moments().n_samples == 0) throw NoData();
    share_null_space(summary);
    solve_tied(summary, NoiseRoot(model_.noise, model_.noise_is_covariance).root);
    set_intercepts(summary.moments(), index_range(k_));
    path_.solution.methods |= kKronecker;
  }

  void solve_coupled() {
    // The coupled summary is of every coefficient, and not of X's columns.
    if (model_.feature_prior.has_rounded_null_space()) {
      const ArrayView weights = data_.weights.cols == 1 ? data_.weights : ArrayView();
      const DataRows rows({data_.x, {}, weights, {}, data_.omit_nan});
      Summary of_features(rows, model_.fit_intercept);
      share_null_space(of_features);
    }
    CoupledSystem system(data_, model_, arguments_.scales, Need::coefficients);
    solve_tied(system.flat.summary(), one_);
    for (Index s = 0; s < n_fits_; ++s) {
      const Matrix coef = path_.solution.coef.middleCols(s * k_, k_);
      path_.solution.intercept.segment(s * k_, k_) =
          system.rows.intercepts(Matrix::Map(coef.data(), p_ * k_, 1)).transpose();
    }
    path_.solution.methods |= kCoupled;
  }

  const Data& data_;
  const Moments* const known_;
  Model model_;
  const LassoArguments& arguments_;
  Stopping stopping_ = arguments_.stopping;
  const Index p_, k_, n_fits_;
  const Matrix prior_mean_, one_ = Matrix::Ones(1, 1);
  const Vector variances_;
  LassoPath path_;
};

}  // namespace

bool prefers_whole_gram(const Data& data, Index n_fits) {
  const double p = data.n_features();
  return (data.x.is_sparse() ? p <= kMostSparseGramFeatures : p / 2 <= kPassesCost * n_fits) &&
         allows_whole_gram(data);
}

LassoPath solve_lasso(const Data& data, const Model& model, const LassoArguments& arguments,
                      const Moments* known) {
  const Index n_columns = arguments.scales.size() * data.n_targets();
  if (!arguments.is_positive && (arguments.l1.maxCoeff() == 0 || arguments.scales.maxCoeff() == 0))
    return {solve(data, model, arguments.scales), Vector::Ones(n_columns), Vector::Zero(n_columns)};
  require_memory((n_columns + 20.0) * data.n_features(), "the coefficients",
                 "fit fewer targets at a time");
  const auto observed = ObservedTargets::of(data, model, 1);
  if (!observed) {
    LassoPath path = Lasso(data, model, arguments, known).run();
    path.solution.n_samples = usable_counts(data, model);
    return path;
  }
  LassoArguments own = arguments;
  if (own.start.size()) own.start = take_columns(arguments.start, observed->kept);
  const LassoPath path = Lasso(observed->data, observed->model, own).run();
  const auto spread = [&](const Vector& values) -> Vector {
    return observed->spread(Matrix::Map(values.data(), own.scales.size(), observed->kept.size()))
        .reshaped<Eigen::RowMajor>();
  };
  return {observed->spread(path.solution), spread(path.sweeps), spread(path.gaps)};
}

}  // namespace ridgekit

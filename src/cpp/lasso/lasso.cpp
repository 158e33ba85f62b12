#include "lasso/lasso.hpp"

#include "factor/cholesky_factor.hpp"
#include "linalg/product.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "solve/coupled.hpp"
#include "solve/gradient.hpp"
#include "solve/observed.hpp"
#include "solve/solve.hpp"
#include "sparse/sparse_matrix.hpp"

namespace ridgekit {
namespace {

// Beyond this, the few columns that a sparse fit touches cost less than the whole Gram matrix.
constexpr Index kMostGramFeatures = 1500;

class Lasso {
 public:
  Lasso(const Data& data, const Model& model, const LassoArguments& arguments)
      : data_(data),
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
    } else if (!model_.has_separate_targets()) {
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
  // Descends for each scale, on the coefficients of `targets` flattened by rows. `ridge` and the
  // gaps are in units of `variance`.
  void follow_path(const Indices& targets, double variance, const Vector& ridge,
                   FunctionRef<Quadratic&(double)> quadratic_at) {
    const Index m = std::ssize(targets);
    const auto flat = [&](const Matrix& by_target) {
      return Vector(take_columns(by_target, targets).reshaped<Eigen::RowMajor>());
    };
    const Vector mean = flat(prior_mean_),
                 l1 = variance * arguments_.l1.replicate(m, 1).reshaped<Eigen::ColMajor>();
    const Vector lower =
        arguments_.is_positive ? Vector(-mean) : Vector::Constant(p_ * m, -kInfinity);
    Vector d =
        arguments_.start.size() ? Vector(flat(arguments_.start) - mean) : Vector::Zero(p_ * m);
    for (Index s = 0; s < n_fits_; ++s) {
      const double scale = arguments_.scales[s];
      const Progress progress = descend(
          quadratic_at(scale), {scale * ridge, scale * l1, lower, mean}, arguments_.stopping, d);
      path_.solution.methods |= kCoordinateDescent | (progress.is_converged ? 0u : kUnconverged);
      for (Index t = 0; t < m; ++t) {
        const Index column = s * k_ + targets[t];
        for (Index j = 0; j < p_; ++j)
          path_.solution.coef(j, column) = mean[j * m + t] + d[j * m + t];
        path_.sweeps[column] = progress.sweeps;
        path_.gaps[column] = progress.gap / variance;
      }
    }
  }

  static Matrix whole_gram(const Moments& moments) {
    Matrix gram = moments.gram();
    mirror_upper(gram);
    return gram;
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

  void descend_on_residuals(ResidualQuadratic& quadratic, const Indices& targets,
                            const Vector& precisions, const Vector& unexplained) {
    for (Index c = 0; c < std::ssize(targets); ++c) {
      const Index t = targets[c];
      quadratic.set_target(c, model_.prior_mean.size() ? Vector(prior_mean_.col(t)) : Vector());
      quadratic.constant += unexplained[c];
      follow_path({t}, variances_[t], model_.rotation.shifts[t] * precisions,
                  [&](double) -> Quadratic& { return quadratic; });
    }
  }

  // Whether l1, or else the curvature, keeps the coefficients off directions that rounding has
  // spoilt.
  bool trusts_gram(const Moments& moments, const Indices& targets) const {
    const double scale = arguments_.scales.minCoeff();
    const double largest_target = moments.summed_squares.segment(p_, moments.n_targets)
                                      .cwiseQuotient(take_columns(variances_, targets).cwiseAbs2())
                                      .maxCoeff();
    if ((scale * arguments_.l1.array() >=
         1e-5 * (largest_target * moments.summed_squares.head(p_).array()).sqrt())
            .all())
      return true;
    return CholeskyFactor::of(moments, Penalty(model_.feature_prior),
                              scale * take_columns(model_.rotation.shifts, targets).minCoeff(),
                              kVarianceLimit) != nullptr;
  }

  void solve_separable(const DataRows& rows, const Indices& targets) {
    const Semidefinite& prior = model_.feature_prior;
    const Vector precisions = Vector::NullaryExpr(
        p_, [&](Index j) { return prior.is_diagonal() ? prior.diagonal(j) : 0; });
    for (Index s = 0; s < n_fits_; ++s)
      put_columns(take_columns(prior_mean_, targets), targets,
                  path_.solution.coef.middleCols(s * k_, k_));
    const bool is_sparse = sparse_of(data_.x);
    if (prior.is_diagonal() && (p_ > rows.n_rows || p_ > kMostGramFeatures / (is_sparse ? 3 : 1))) {
      const auto quadratic =
          (is_sparse ? quadratic_on_sparse : quadratic_on_dense)(rows, model_.fit_intercept);
      if (!quadratic) return;
      descend_on_residuals(*quadratic, targets, precisions, Vector::Zero(std::ssize(targets)));
      for (Index c = 0; c < std::ssize(targets); ++c)
        for (Index column = targets[c]; column < n_fits_ * k_; column += k_)
          path_.solution.intercept[column] =
              quadratic->intercept(c, path_.solution.coef.col(column));
      return;
    }
    Design design(rows, model_.fit_intercept);
    const Moments& moments = design.moments();
    if (moments.n_samples == 0) return;
    if (prior.is_diagonal() && !trusts_gram(moments, targets)) {
      const Triangle& triangle = design.triangle();
      const DataRows reduced({triangle.r.leftCols(p_), triangle.r.rightCols(rows.n_targets)});
      descend_on_residuals(*quadratic_on_dense(reduced, false), targets, precisions,
                           triangle.residual_squares);
      return set_intercepts(moments, targets);
    }
    const Matrix gram = whole_gram(moments), one = Matrix::Ones(1, 1),
                 means = take_columns(prior_mean_, targets),
                 pulls = moments.cross() - product(gram, means);
    const Vector constants = moments.centred_squares().segment(p_, pulls.cols()) -
                             column_sums(means.cwiseProduct(moments.cross() + pulls));
    const Penalty penalty(prior);
    std::unique_ptr<Quadratic> quadratic;
    for (Index c = 0; c < std::ssize(targets); ++c) {
      const double shift = model_.rotation.shifts[targets[c]];
      follow_path({targets[c]}, variances_[targets[c]], shift * precisions,
                  [&](double scale) -> Quadratic& {
                    return *(quadratic = quadratic_on_gram(
                                 gram, one, prior.is_diagonal() ? nullptr : &penalty, scale * shift,
                                 pulls.col(c), constants[c]));
                  });
    }
    set_intercepts(moments, targets);
  }

  // All the coefficients together. `cross` is p x k, or flattened where `noise` is 1 x 1.
  void solve_tied(const Moments& moments, const Matrix& noise) {
    const Matrix gram = whole_gram(moments);
    const Matrix misfit =
        moments.cross() - product(gram, Matrix::Map(prior_mean_.data(), gram.rows(), noise.rows()));
    const Vector pull = product(misfit, noise).reshaped<Eigen::RowMajor>();
    const Penalty penalty(model_.feature_prior, &model_.target_prior);
    std::unique_ptr<Quadratic> quadratic;
    follow_path(index_range(k_), 1, Vector::Zero(p_ * k_), [&](double scale) -> Quadratic& {
      return *(quadratic = quadratic_on_gram(gram, noise, &penalty, scale, pull, kNaN));
    });
  }

  void solve_kronecker() {
    const Moments moments = summarise(DataRows(data_), model_.fit_intercept);
    if (moments.n_samples == 0) throw NoData();
    const Matrix root = NoiseRoot(model_.noise, model_.noise_is_covariance).root;
    solve_tied(moments, product(root.transpose(), root));
    set_intercepts(moments, index_range(k_));
    path_.solution.methods |= kKronecker;
  }

  void solve_coupled() {
    CoupledSystem system(data_, model_, arguments_.scales, Need::coefficients);
    solve_tied(system.flat.design().moments(), Matrix::Ones(1, 1));
    for (Index s = 0; s < n_fits_; ++s) {
      const Matrix coef = path_.solution.coef.middleCols(s * k_, k_);
      path_.solution.intercept.segment(s * k_, k_) =
          system.rows.intercepts(Matrix::Map(coef.data(), p_ * k_, 1)).transpose();
    }
    path_.solution.methods |= kCoupled;
  }

  const Data& data_;
  const Model& model_;
  const LassoArguments& arguments_;
  const Index p_, k_, n_fits_;
  const Matrix prior_mean_;
  const Vector variances_;
  LassoPath path_;
};

}  // namespace

LassoPath solve_lasso(const Data& data, const Model& model, const LassoArguments& arguments) {
  const Index n_columns = arguments.scales.size() * data.n_targets();
  if (!arguments.is_positive && (arguments.l1.maxCoeff() == 0 || arguments.scales.maxCoeff() == 0))
    return {solve(data, model, arguments.scales), Vector::Ones(n_columns), Vector::Zero(n_columns)};
  require_memory((n_columns + 20.0) * data.n_features(), "the coefficients",
                 "fit fewer targets at a time");
  const auto observed = ObservedTargets::of(data, model, 1);
  if (!observed) {
    LassoPath path = Lasso(data, model, arguments).run();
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

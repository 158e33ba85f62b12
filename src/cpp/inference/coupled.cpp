#include "inference/coupled.hpp"

#include <numbers>
#include "inference/squares.hpp"
#include "linalg/product.hpp"
#include "linalg/qr.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "summary/data_rows.hpp"
#include "system/coupled.hpp"
#include "system/residuals.hpp"

namespace ridgekit {
namespace {

struct Observations {
  double count = 0, log_precision = 0;
};

// A singular precision observes as many values as its rank, and counts by its pseudo-determinant.
Observations count_observations(const RowNoise& noise) {
  constexpr Index kStep = 64;
  const Index n = noise.data().n_samples(), k = noise.data().n_targets();
  std::vector<Observations> parts(threads_for(2000.0 * n));
  parallel_ranges(n, kStep, std::ssize(parts), [&](Index part, Index begin, Index end) {
    NoisyBlock block(noise.data(), kStep);
    for (Index first = begin; first < end; first += kStep) {
      check_interrupt();
      noise.read(first, std::min(kStep, end - first), block);
      for (Index i = 0; i < block.count; ++i) {
        const Matrix root = precision_root(Matrix::Map(&block.precisions(i, 0), k, k));
        parts[part].count += root.rows();
        if (root.rows() > 0)
          parts[part].log_precision += log_gram_determinant(triangle_of(root.transpose()));
      }
    }
  });
  Observations total;
  for (const Observations& part : parts) {
    total.count += part.count;
    total.log_precision += part.log_precision;
  }
  return total;
}

// The inverse of the intercepts' own precision; of nothing, without intercepts. That of a target
// without rows stands apart from all else, and is given as 1.
Inverse invert_intercepts(const CoupledSystem& system) {
  const Index k = system.rows.total().rows();
  if (!system.model.fit_intercept)
    return {{}, Matrix(0, k), {}, Matrix(0, k), Vector::Zero(1), {}, 1};
  Matrix root = zeros(k, k), total = system.rows.total();
  for (Index t = 0; t < k; ++t)
    if (system.rows.counts()[t] == 0) total(t, t) = 1;
  const Matrix rows = precision_root(total);
  root.topRows(rows.rows()) = rows;
  const DataRows source({root, {}});
  const Semidefinite identity(k);
  const Vector no_shift = Vector::Zero(1);
  return PrimalSystem(Summary(source, false), Penalty(identity), no_shift, Need::variances)
      .inverses(no_shift)[0];
}

// Rows over flattened slopes and then rows over intercepts, as they act on [x - origin, 1] for
// target t.
Matrix rows_for_target(const CoupledSystem& system, const Matrix& of_slopes,
                       const Matrix& of_intercepts, Index t) {
  const Index k = of_intercepts.cols(), p = of_slopes.cols() / k, n_slopes = of_slopes.rows();
  Matrix rows = zeros(n_slopes + of_intercepts.rows(), p + 1);
  for (Index i = 0; i < n_slopes; ++i)
    for (Index j = 0; j < p; ++j) rows(i, j) = of_slopes(i, j * k + t);
  add_product(-1, of_slopes, system.rows.mean().row(t).transpose(),
              rows.topRightCorner(n_slopes, 1));
  rows.bottomRightCorner(of_intercepts.rows(), 1) = of_intercepts.col(t);
  return rows;
}

// A null row among other targets' slopes holds only to the rounding of their uncentred columns,
// which correlated noise passes on to the intercept of this one. `own` has its rows_for_target().
void clear_others_rounding(const Matrix& null, const Moments& moments, double total, Matrix& own) {
  constexpr double kNoiseMargin = 8;
  const Index p = own.cols() - 1;
  const Vector norms = moments.raw_squares.head(null.cols()).cwiseSqrt();
  const double share =
      kNoiseMargin * rank_threshold(moments.n_samples, null.cols()) / std::sqrt(total);
  for (Index i = 0; i < null.rows(); ++i)
    if (own.row(i).head(p).isZero(0) &&
        std::abs(own(i, p)) <= share * null.row(i).cwiseAbs().dot(norms))
      own(i, p) = 0;
}

}  // namespace

Posterior coupled_posterior(const Data& data, const Model& model) {
  const Index p = data.n_features(), k = data.n_targets();
  CoupledSystem system(data, model, Vector::Ones(1), Need::variances);
  Posterior result(p, k);
  result.noise_is_given = true;
  result.covariance.link = Covariance::Link::shared_normals;
  result.solution = system.solve();
  const Inverse slopes = std::move(system.flat.inverses(system.scales)[0]);
  const Inverse intercepts = invert_intercepts(system);
  const Index n_intercepts = intercepts.root.rows() -
                             model.fit_intercept * std::ranges::count(system.rows.counts(), 0),
              rank = slopes.root.rows() + n_intercepts;
  const Moments& moments = system.flat.summary().moments();
  const Vector terms = null_terms(slopes, moments);
  for (Index t = 0; t < k; ++t) {
    result.covariance.parts.push_back({{t},
                                       system.rows.origin(),
                                       rows_for_target(system, slopes.root, intercepts.root, t),
                                       Matrix::Ones(slopes.root.rows() + intercepts.root.rows(), 1),
                                       rows_for_target(system, slopes.null, intercepts.null, t)});
    if (const double total = system.rows.total()(t, t); total > 0) {
      CovariancePart& part = result.covariance.parts.back();
      part.clear_rounded_intercepts(terms / std::sqrt(total));
      clear_others_rounding(slopes.null, moments, total, part.null);
    }
  }

  const Observations observations = count_observations(system.noise);
  result.rss[0] = residual_squares(system.flat.summary(), {Vector::Zero(1)},
                                   Matrix::Map(result.solution.coef.data(), p * k, 1))[0];
  count_squares(result, data, model);
  result.count_dof(slopes, observations.count, rank);
  if (data.noise.empty()) {
    result.noise_variance = model.noise_variances();
    result.noise_covariance = model.noise_covariance();
  }
  result.log_evidence =
      (observations.log_precision -
       (observations.count - n_intercepts) * std::log(2 * std::numbers::pi) +
       k * model.feature_prior.log_determinant() + p * model.target_prior.log_determinant() -
       slopes.log_determinant[0] - intercepts.log_determinant[0] - result.rss[0] -
       model.prior_terms(result.solution.coef).sum()) /
      2;
  if (intercepts.null.rows() > 0) result.why_no_evidence = kUnobservedIntercept;
  if (!model.has_proper_prior()) result.why_no_evidence = kImproperPrior;
  return result;
}

}  // namespace ridgekit

#include "evidence/bayesian_ridge.hpp"

#include <numbers>

#include "evidence/one_penalty.hpp"
#include "linalg/product.hpp"
#include "runtime/errors.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

// A step costs O(p), so the precisions are followed until they change by less than this share.
constexpr double kSettledPrecisions = 1e-12;

// Keeps a precision that runs away, and the ratio of two, finite and positive.
double bounded_precision(double value) {
  constexpr double kMost = 1e140;
  return std::isnan(value) ? kMost : std::clamp(value, 1 / kMost, kMost);
}

// MacKay's fixed-point iteration, on the spectrum of the design.
struct FixedPoint {
  void run(const SpectralTargets& spectrum, Index max_steps) {
    const Eigen::ArrayXd values = spectrum.eigenvalues.transpose().cwiseMax(0),
                         squares = spectrum.explained.col(0).cwiseAbs2();
    noise = bounded_precision(of_noise.start);
    coef = bounded_precision(of_coef.start);
    scores.clear();
    bool is_short = false;
    for (change = kInfinity;;) {
      check_interrupt();
      const double alpha = coef / noise;
      const Eigen::ArrayXd inverse = (values + alpha).inverse(), taken = values * inverse;
      const double dof = taken.sum(), coef_squares = (taken * inverse * squares).sum(),
                   misfit = spectrum.unexplained.squaredNorm() +
                            ((alpha * inverse).square() * squares).sum();
      scores.push_back(of_noise.shape * std::log(noise) - of_noise.rate * noise +
                       of_coef.shape * std::log(coef) - of_coef.rate * coef +
                       (n * std::log(noise / (2 * std::numbers::pi)) - noise * misfit -
                        coef * coef_squares - (values / alpha).log1p().sum()) /
                           2);
      if (change <= kSettledPrecisions || std::ssize(scores) > max_steps) return;
      // Small weights can add up to less than the degrees of freedom. The best noise at this ratio
      // of the precisions has the same fixed points, and stays positive.
      const double count = n + 2 * of_noise.shape, spread = misfit + 2 * of_noise.rate,
                   size = coef_squares + 2 * of_coef.rate;
      is_short |= count <= dof;
      const double next_noise = bounded_precision(is_short ? (count + 2 * of_coef.shape) /
                                                                 (spread + alpha * size)
                                                           : (count - dof) / spread),
                   next_coef = bounded_precision((dof + 2 * of_coef.shape) / size);
      change = std::max(std::abs(next_noise / noise - 1), std::abs(next_coef / coef - 1));
      std::tie(noise, coef) = std::tie(next_noise, next_coef);
    }
  }

  GammaPrior of_noise, of_coef;
  double n;
  double noise = 0, coef = 0, change = 0;
  std::vector<double> scores{};
};

}  // namespace

BayesianRidge bayesian_ridge(const Data& data, const Model& model, const GammaPrior& of_noise,
                             const GammaPrior& of_coef, Index max_steps) {
  const DataRows targets({data.x.block(0, 0, data.n_samples(), 0), data.y, data.weights});
  const Vector weights = targets.all_weights();
  const Moments moments = summarise(targets, true, Extent::none);
  if (moments.n_samples == 0) throw NoData();
  FixedPoint point{of_noise, of_coef, moments.total_weight};
  if (std::isnan(of_noise.start))
    point.of_noise.start = 1 / (moments.centred_squares()[0] / point.n + kEpsilon);
  if (std::isnan(of_coef.start)) point.of_coef.start = 1;
  Posterior posterior =
      posterior_at_chosen_alpha(data, model, [&](const SpectralTargets& spectrum) {
        point.run(spectrum, max_steps);
        return point.coef / point.noise;
      });
  Vector means = Vector::Zero(data.n_features());
  if (model.fit_intercept)
    add_product(1 / point.n, data.x.transposed(), weights.transpose(),
                Matrix::Map(means.data(), means.size(), 1));
  return {std::move(posterior), point.noise,
          point.coef,           Vector::Map(point.scores.data(), std::ssize(point.scores)),
          point.change,         point.n,
          std::move(means)};
}

}  // namespace ridgekit

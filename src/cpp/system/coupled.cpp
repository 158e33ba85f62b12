#include "system/coupled.hpp"

namespace ridgekit {

CoupledSystem::CoupledSystem(const Data& data, const Model& fitted_model,
                             const Vector& prior_scales, Need need)
    : model(fitted_model),
      noise(data, model.noise, model.noise_is_covariance),
      rows(noise, model.fit_intercept),
      scales(prior_scales),
      flat(Summary(rows, rows.take_moments()), Penalty(model.feature_prior, &model.target_prior),
           scales, need) {}

Solution CoupledSystem::solve() {
  const Index p = model.feature_prior.size(), k = model.target_prior.size();
  Problems problems{scales, Indices(scales.size(), 0)};
  if (model.prior_mean.size())
    problems.prior_mean =
        Matrix::Map(model.prior_mean.data(), p * k, 1).replicate(1, scales.size());
  const Solution found = flat.fit(problems);
  const Matrix intercepts = rows.intercepts(found.coef);
  Solution solution(p, scales.size() * k);
  solution.methods = found.methods | kCoupled;
  solution.n_samples = rows.counts();
  for (Index s = 0; s < scales.size(); ++s) {
    for (Index t = 0; t < k; ++t) {
      for (Index j = 0; j < p; ++j) solution.coef(j, s * k + t) = found.coef(j * k + t, s);
      solution.intercept[s * k + t] = intercepts(t, s);
      solution.is_rank_deficient[s * k + t] =
          found.is_rank_deficient[s] || !rows.determines_intercepts();
    }
  }
  return require_finite(std::move(solution));
}

}  // namespace ridgekit

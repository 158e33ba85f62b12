#include "inference/squares.hpp"

#include "data/row_noise.hpp"
#include "linalg/product.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {

void count_squares(Posterior& posterior, const Data& data, const Model& model) {
  const Index n = data.n_samples(), p = data.n_features(), k = data.n_targets();
  const Index step = std::clamp<Index>((1 << 16) / (p + k * k), 8, 256);
  const RowNoise noise(data, model.noise, model.noise_is_covariance);
  auto block = data.noise.empty() ? std::nullopt : std::optional(NoisyBlock(data, step));
  Vector &unexplained = posterior.unexplained_squares, &total = posterior.total_squares;
  Vector means = unexplained = total = Vector::Zero(k), total_weights = means, origins = means;
  for (Index first = 0; first < n; first += step) {
    check_interrupt();
    const Index count = std::min(step, n - first);
    const Matrix y = data.y.middle_rows(first, count).to_matrix();
    Matrix residuals = y.rowwise() - posterior.solution.intercept;
    add_product(-1, data.x.middle_rows(first, count), posterior.solution.coef, residuals);
    Matrix weights = data.entry_weights(first, count);
    if (block) noise.read(first, count, *block);
    for (Index t = 0; t < k && block; ++t)
      weights.col(t) = block->precisions.col(t * (k + 1)).head(count);
    for (Index i = 0; i < count; ++i) {
      for (Index t = 0; t < k; ++t) {
        const double weight = weights(i, t);
        if (weight == 0 || std::isnan(residuals(i, t))) continue;
        unexplained[t] += weight * residuals(i, t) * residuals(i, t);
        // West's update, about the first value.
        if (model.fit_intercept && total_weights[t] == 0) origins[t] = y(i, t);
        const double gap = (y(i, t) - origins[t]) - means[t];
        total_weights[t] += weight;
        const double share = model.fit_intercept ? weight / total_weights[t] : 0;
        means[t] += share * gap;
        total[t] += weight * (1 - share) * gap * gap;
      }
    }
  }
}

}  // namespace ridgekit

#include "system/correlated.hpp"

#include "data/subset.hpp"
#include "linalg/product.hpp"
#include "model/observed.hpp"
#include "runtime/errors.hpp"
#include "system/solve.hpp"

namespace ridgekit {
namespace {

Solution solve_whitened(const Data& data, const RowCovariance& covariance, const Model& model,
                        const Vector& scales) {
  const auto of_group = [&](const Data& rows, const Model& own) {
    const WhitenedData whitened(rows, covariance, own.fit_intercept);
    Solution found = solve(whitened.data, own, scales);
    found.intercept += whitened.y.origin.replicate(1, scales.size());
    if (whitened.data.x_origin) found.intercept -= product(whitened.x.origin, found.coef);
    return found;
  };
  const std::vector<Indices> groups = whitened_groups(data, model);
  if (groups.size() == 1) return of_group(data, model);
  return solve_by_groups(data, groups, scales.size(), [&](const Indices& group) {
    return of_group(Subset::of_targets(data, group).data, model.pick(group));
  });
}

}  // namespace

std::vector<Indices> whitened_groups(const Data& data, const Model& model) {
  if (!data.noise.empty())
    throw BadInput(
        "sample_covariance cannot be combined with a noise for each row; give one noise for all "
        "the rows, and their differences as sample_weight");
  std::vector<Indices> groups = separable_groups(data, model);
  if (groups.empty())
    throw BadInput(
        "with sample_covariance, targets that the noise or the prior ties together must share "
        "their rows and weights; drop the rows that lack a target, or fit the targets apart");
  // The errors of a group would count its own columns.
  if (groups.size() > 1) data.check_all();
  return groups;
}

Solution solve_correlated(const Data& data, const RowCovariance& covariance, const Model& model,
                          const Vector& scales) {
  const auto observed = ObservedTargets::of(data, model, 1);
  if (!observed) return solve_whitened(data, covariance, model, scales);
  return observed->spread(solve_whitened(observed->data, covariance, observed->model, scales));
}

}  // namespace ridgekit

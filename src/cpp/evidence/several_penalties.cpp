#include "evidence/several_penalties.hpp"

#include "evidence/dual_surface.hpp"
#include "evidence/primal_surface.hpp"
#include "runtime/errors.hpp"

namespace ridgekit {
namespace {

void search_projected(const Projected& projected, const PenaltySum& penalties, Searches& searches) {
  searches.try_route(kUsualSteps * std::pow(projected.n_coordinates(), 3), [&](TargetRange range) {
    std::optional<Peak> peak =
        climb(PrimalSurface(PrimalData::of(projected, range), penalties), kInfinity);
    if (!peak) throw out_of_range("X or Y over the penalties", "too extreme");
    return peak;
  });
}

Summary search_primal(const DataRows& rows, const Model& model, const PenaltySum& penalties,
                      Searches& searches) {
  Summary summary(rows, summarise(rows, model.fit_intercept, searches.extent()));
  if (summary.moments().n_samples == 0) throw NoData();
  searches.try_route(kUsualSteps * std::pow(rows.n_features, 3), [&](TargetRange range) {
    PrimalData data = PrimalData::of(summary.moments(), penalties, model.prior_mean, range);
    if (data.n_free < range.count) return std::optional<Peak>();
    return converged(climb(PrimalSurface(std::move(data), penalties), kVarianceLimit));
  });
  if (!searches.is_done())
    search_projected(Projected::of(summary, penalties, model.prior_mean), penalties, searches);
  return summary;
}

// As many bands as the dual can have before the primal costs less.
std::optional<PenaltyBands> bands_for_dual(const DataRows& rows, const PenaltySum& penalties,
                                           Index n_searches) {
  if (!penalties.is_diagonal() || rows.n_rows >= rows.n_features) return {};
  const double n = rows.n_rows, p = rows.n_features, steps = kUsualSteps * n_searches;
  const double most =
      (n * p * (p / 2 - n) + steps * (p * p * p + n * n * n) / 2) / (steps * n * n * n);
  return PenaltyBands::of(penalties, Index(std::clamp(most, 0.0, p / n + 1)));
}

}  // namespace

std::optional<Summary> search_surface(const DataRows& rows, const Model& model,
                                      const PenaltySum& penalties, Searches& searches) {
  std::optional<PenaltyBands> bands = bands_for_dual(rows, penalties, searches.size());
  if (!bands) return search_primal(rows, model, penalties, searches);
  const BandGrams grams(rows, penalties, std::move(*bands), model.prior_mean, model.fit_intercept);
  searches.try_route(kUsualSteps * std::pow(rows.n_rows, 3), [&](TargetRange range) {
    return converged(climb(DualSurface(grams, range), kCostlyFallbackLimit));
  });
  if (!searches.is_done())
    search_projected(grams.projected(searches.is_per_target()), penalties, searches);
  return {};
}

}  // namespace ridgekit

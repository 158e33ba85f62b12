#include "evidence/several_penalties.hpp"

#include "evidence/primal_surface.hpp"
#include "runtime/errors.hpp"
#include "system/evidence_plan.hpp"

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

void search_primal(Summary& summary, const Matrix& prior_mean, const PenaltySum& penalties,
                   Searches& searches) {
  searches.try_route(kUsualSteps * std::pow(penalties.n_features(), 3), [&](TargetRange range) {
    PrimalData data = PrimalData::of(summary.moments(), penalties, prior_mean, range);
    if (data.n_free < range.count) return std::optional<Peak>();
    return converged(climb(PrimalSurface(std::move(data), penalties), peak_limit(Form::primal)));
  });
  if (!searches.is_done())
    search_projected(Projected::of(summary, penalties, prior_mean), penalties, searches);
}

}  // namespace

void search_surface(Summaries& summaries, const PenaltySum& penalties, Index most_bands,
                    Searches& searches) {
  const Model& model = summaries.model;
  std::optional<PenaltyBands> bands =
      most_bands > 0 ? PenaltyBands::of(penalties, most_bands) : std::nullopt;
  if (!bands) return search_primal(summaries.primal(), model.prior_mean, penalties, searches);
  const BandGrams& grams = summaries.bands.emplace(summaries.rows, std::move(*bands),
                                                   model.prior_mean, model.fit_intercept);
  searches.try_route(kUsualSteps * std::pow(summaries.rows.n_rows, 3), [&](TargetRange range) {
    return converged(climb(DualSurface(grams, range), peak_limit(Form::dual)));
  });
  if (!searches.is_done())
    search_projected(grams.projected(searches.is_per_target()), penalties, searches);
}

}  // namespace ridgekit

#include "evidence/several_penalties.hpp"

#include "evidence/peak_rungs.hpp"
#include "evidence/primal_surface.hpp"
#include "runtime/memory.hpp"
#include "system/evidence_plan.hpp"

namespace ridgekit {

void search_surface(Summaries& summaries, const PenaltySum& penalties, Index most_bands,
                    Searches& searches) {
  const Model& model = summaries.model;
  if (auto found = most_bands > 0 ? PenaltyBands::of(penalties, most_bands) : std::nullopt)
    summaries.bands.emplace(summaries.rows, std::move(*found), model.prior_mean,
                            model.fit_intercept);
  const std::optional<BandGrams>& bands = summaries.bands;
  Summary* const summary = bands ? nullptr : &summaries.primal();
  const double side = bands ? summaries.rows.n_rows : penalties.n_features();
  if (searches.size() > 1)
    require_memory(2 * side * side * searches.size(), "a covariance for each target",
                   "fit fewer targets at a time");

  std::optional<Projected> projected;
  std::mutex mutex;
  const auto project = [&]() -> const Projected& {
    const std::lock_guard lock(mutex);
    if (!projected)
      projected = bands ? bands->projected(searches.is_per_target())
                        : Projected::of(*summary, penalties, model.prior_mean);
    return *projected;
  };
  const auto search = [&](TargetRange range) {
    const auto on_gram = [&]() -> std::unique_ptr<Surface> {
      if (bands) return std::make_unique<DualSurface>(*bands, range);
      PrimalData data = PrimalData::of(summary->moments(), penalties, model.prior_mean, range);
      if (data.n_free < range.count) return nullptr;
      return std::make_unique<PrimalSurface>(std::move(data), penalties);
    };
    const auto on_root = [&]() -> std::unique_ptr<Surface> {
      return std::make_unique<PrimalSurface>(PrimalData::of(project(), range), penalties);
    };
    return peak_on_ladder(bands ? Form::dual : Form::primal, on_gram, on_root);
  };
  const double cost = kUsualSteps * std::pow(side, 3);
  // The first goes alone, so that it has every thread if X needs the careful rung.
  searches.try_route(cost, search, 1);
  searches.try_route(cost, search);
}

}  // namespace ridgekit

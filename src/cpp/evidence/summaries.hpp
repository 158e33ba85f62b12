// What the searches and the fits at their peaks know of the rows. Each summary is made once.
#pragma once

#include <mutex>

#include "evidence/dual_surface.hpp"
#include "inference/posterior.hpp"
#include "summary/eliminated_gram.hpp"

namespace ridgekit {

class Summaries {
 public:
  // Both must outlive this. Of the model, only the prior mean and the intercept count.
  Summaries(const DataRows& all_rows, const Model& given, Extent extent)
      : rows(all_rows), model(given), extent_(extent) {}

  // Of a sparse X. Its last targets are those of the rows, less what the prior mean predicts.
  const EliminatedGram& eliminated();
  // Throws NoData if no row has a weight.
  Summary& primal();
  bool has_primal() const { return primal_.has_value(); }

  // For a model at the `peaks`, with H = G: one for all of `own`'s targets, or one for each. `own`
  // has all the targets, or only this one; several threads may each fit one.
  Posterior fit(const DataRows& own, Index first_target, const Model& best,
                const PenaltySum& penalties, std::span<const Peak> peaks);
  // The same for rows and a model that are in the penalties' coordinates.
  Posterior fit_in_coordinates(const DataRows& own, Index first_target, const Model& best,
                               const PenaltySum& penalties, const Peak& peak) const;

  const DataRows& rows;
  const Model& model;
  std::optional<BandGrams> bands;

 private:
  Summary primal_of_target(const DataRows& own, Index target);
  // From a peak's factor of the Schur complement, that of all the coordinates.
  std::shared_ptr<const Factor> with_levels(const Peak& peak, const PenaltySum& penalties) const;

  const Extent extent_;
  // With a prior mean, the rows that `split_` reads.
  Matrix both_targets_;
  Vector weights_;
  std::optional<DataRows> with_deviations_;
  std::optional<SplitSummary> split_;
  std::shared_ptr<const EliminatedGram> eliminated_;
  std::optional<Summary> primal_;
  std::mutex mutex_;  // for `primal_` and its triangle
};

}  // namespace ridgekit

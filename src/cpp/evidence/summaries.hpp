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

  // For a model at these alphas, with H = G. `own` has all the targets, or only this one; several
  // threads may each fit one.
  Posterior fit(const DataRows& own, Index first_target, const Model& best, const Vector& alphas);

  const DataRows& rows;
  const Model& model;
  std::optional<BandGrams> bands;

 private:
  Summary primal_of_target(const DataRows& own, Index target);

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

// The primal of a sparse X, with its largest diagonal block eliminated and never formed.
#pragma once

#include "summary/eliminated_gram.hpp"
#include "system/primal.hpp"

namespace ridgekit {

// Its summary has no Gram matrix, and its inverses have a diagonal.
class EliminatedSystem final : public PrimalSystem {
 public:
  // `rows` and the diagonal `prior` must outlive this. Throws NoData if no row has a weight.
  EliminatedSystem(const DataRows& rows, const Semidefinite& prior, bool fit_intercept,
                   const Ladder::Rules& rules, Extent extent = Extent::features)
      : EliminatedSystem(std::make_unique<SplitSummary>(rows, fit_intercept, extent), prior,
                         rules) {}
  // For some of the targets of a summary that must outlive this.
  EliminatedSystem(Summary targets, std::shared_ptr<const EliminatedGram> gram,
                   const Semidefinite& prior, const Ladder::Rules& rules);

  Vector leverages(double shift) override;

 private:
  EliminatedSystem(std::unique_ptr<SplitSummary> split, const Semidefinite& prior,
                   const Ladder::Rules& rules);

  const SplitSummary* split_;
  std::unique_ptr<SplitSummary> own_split_;
};

}  // namespace ridgekit

#include "system/eliminated.hpp"

#include "factor/eliminated_rungs.hpp"

namespace ridgekit {

EliminatedSystem::EliminatedSystem(std::unique_ptr<SplitSummary> split, const Semidefinite& prior,
                                   const Ladder::Rules& rules)
    : EliminatedSystem(Summary(split->rows, split->moments),
                       std::make_shared<EliminatedGram>(*split), prior, rules) {
  own_split_ = std::move(split);
}

EliminatedSystem::EliminatedSystem(Summary targets, std::shared_ptr<const EliminatedGram> gram,
                                   const Semidefinite& prior, const Ladder::Rules& rules)
    : PrimalSystem(std::move(targets), Penalty(prior), rules,
                   std::make_unique<EliminatedRungs>(gram, Penalty(prior))),
      split_(&gram->split) {}

Vector EliminatedSystem::leverages(double shift) {
  const Moments& moments = split_->moments;
  const Inverse inverse = std::move(inverses(Vector::Constant(1, shift))[0]);
  const Vector diagonal = (inverse.diagonal.array() < kInfinity).select(inverse.diagonal, 0);
  const Vector forms = split_->centred().quadratic_forms(diagonal, inverse.root).array() +
                       (moments.is_centred ? 1 / moments.total_weight : 0);
  const Vector& weights = split_->weights;
  return (weights.array() > 0).select(weights.cwiseProduct(forms).cwiseMin(1), 0);
}

}  // namespace ridgekit

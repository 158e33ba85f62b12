#pragma once

#include "factor/eliminated_factor.hpp"
#include "factor/rungs.hpp"

namespace ridgekit {

// Cholesky of the Schur complement, less any columns that X itself shows to be dependent; then QR
// of what the levels leave of the other columns.
class EliminatedRungs final : public Rungs {
 public:
  // The penalty's matrix must outlive this. Unless it is diagonal, the ladder must be offered every
  // factor.
  EliminatedRungs(std::shared_ptr<const EliminatedGram> gram, const Penalty& penalty)
      : gram_(std::move(gram)), penalty_(penalty) {}

  Penalty penalty() const override { return penalty_; }
  bool serves(const Factor& factor, double shift, double limit) const override;
  std::shared_ptr<const Factor> cholesky(double shift, double limit) override;
  Careful careful(double shift, double limit, const Problems* fitted) override;

 private:
  double full_rank_limit(double shift) const;

  std::shared_ptr<const EliminatedGram> gram_;
  Penalty penalty_;
};

}  // namespace ridgekit

#pragma once

#include "factor/eliminated_factor.hpp"
#include "factor/rungs.hpp"

namespace ridgekit {

// Cholesky of the Schur complement, less any columns that X itself shows to be dependent; then QR
// of what the levels leave of the other columns.
class EliminatedRungs final : public Rungs {
 public:
  // The penalty is diagonal, and its matrix must outlive this.
  EliminatedRungs(std::shared_ptr<const EliminatedGram> gram, const Penalty& penalty)
      : gram_(std::move(gram)), penalty_(penalty) {}

  Penalty penalty() const override { return penalty_; }
  std::shared_ptr<const Factor> cholesky(double shift, double limit) override;
  Careful careful(double shift, const Problems* fitted) override;

 private:
  std::shared_ptr<const EliminatedGram> gram_;
  Penalty penalty_;
};

}  // namespace ridgekit

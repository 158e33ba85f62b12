// For few rows and a penalty with a sparse root: a factor of side n in place of one of side p.
#pragma once

#include "factor/factor.hpp"
#include "summary/summary.hpp"

namespace ridgekit {

// In the coordinates T w of the root (Elden's standard form) the penalty is diagonal. The rows
// become [P, N], where N has the free and the smoothest directions. Woodbury's identity then needs
// just P P' + shift I, and a Schur complement for N. It subtracts large terms, so it only guides
// refinement.
class WoodburyFactor final : public Factor {
 public:
  // Null unless refinement should contract, and full rank is beyond doubt.
  static std::unique_ptr<WoodburyFactor> of(const Summary& summary, const Penalty& penalty,
                                            double shift);
  WoodburyFactor(const SparseRoot& root, double shift)
      : Factor(kCholesky), root_(root), shift_(shift) {}

  void solve(const Vector&, MatrixRef columns) const override;
  Inverse inverse(const Penalty&, const Vector&) const override {
    throw std::logic_error("a Woodbury factor only guides refinement");
  }
  double condition(double) const override { return condition_; }

 private:
  const SparseRoot& root_;
  double shift_, condition_ = kInfinity;
  Indices apart_;     // the places of N's columns
  Matrix penalised_;  // P', with zeros at those places
  Matrix r_;          // R'R = P P' + shift I
  Matrix of_apart_;   // the inverse of R', times N
  Matrix complement_;
};

}  // namespace ridgekit

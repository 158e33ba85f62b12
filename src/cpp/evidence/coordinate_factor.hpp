#pragma once

#include "evidence/penalty_sum.hpp"
#include "factor/factor.hpp"

namespace ridgekit {

// A factor in the penalties' coordinates, as one of the features. It keeps the
// condition that it has there, which a large alpha does not spoil. Only empty levels, which are
// their own coordinates, may make it singular.
class CoordinateFactor final : public Factor {
 public:
  // `penalties` must outlive this.
  CoordinateFactor(std::shared_ptr<const Factor> inner, const PenaltySum& penalties)
      : Factor(inner->method), inner_(std::move(inner)), penalties_(penalties) {
    rank = inner_->rank;
  }

  void solve(const Vector& shifts, MatrixRef columns) const override;
  Inverse inverse(const Penalty& penalty, const Vector& shifts) const override;
  double condition(double shift) const override { return inner_->condition(shift); }
  bool is_singular() const override { return inner_->is_singular(); }
  Matrix unseen_part(const Matrix& columns) const override { return inner_->unseen_part(columns); }

 private:
  std::shared_ptr<const Factor> inner_;
  const PenaltySum& penalties_;
};

}  // namespace ridgekit

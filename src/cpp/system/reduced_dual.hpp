// The ridge problem that FeatureRows leaves, B' w = y with a row of B for each feature.
#pragma once

#include <map>

#include "factor/ladder.hpp"
#include "factor/rounded.hpp"
#include "summary/feature_rows.hpp"

namespace ridgekit {

class ReducedDual {
 public:
  // The first three must outlive this. Without `known` moments, it summarises the features.
  ReducedDual(const FeatureRows& features, const Data& data, const Semidefinite& prior,
              const Ladder::Rules& rules, const std::optional<RoundedRules>& rounded = {},
              std::optional<Moments> known = {});
  ReducedDual(const ReducedDual&) = delete;

  // `start` is the prior mean of the penalised features, or empty. Only dependent rows with no
  // shift to speak of make it copy X.
  Solution solve(const Matrix& y, const Vector& shifts, const Matrix& start);

  // Of B'B + shift I, with each feature's row weighted by its prior variance.
  std::vector<Inverse> inverses(const Vector& shifts) { return ladder_.inverses(shifts); }
  const Factor* cholesky(double shift) { return ladder_.cholesky(shift); }
  Ladder& ladder() { return ladder_; }
  // Whether the rank rule may find the rows dependent at this shift.
  bool is_negligible(double shift) const { return shift <= negligible_; }
  // Never a rounded one.
  Summary& summary() {
    ladder_.make_exact();
    return summary_;
  }

  // The pivoted QR factor of B itself.
  struct Basis {
    ColumnBasis columns;
    Vector scales, raw_sizes, own_sizes;
  };
  // Made on first use, from a copy of X.
  const Basis& basis_at(double shift);

 private:
  // The features whose rounding noise the prior damps.
  enum class Damped { none, varying, all };

  enum class Deficiency { none, hidden_prior, dependent_features };

  Deficiency deficiency(double shift);
  bool clears_rank(double condition, double shift) const;
  const Vector& norms();
  bool is_unpenalised(Index j, double shift);
  Index n_unpenalised(double shift);
  bool breaks_rank_rule(double shift);
  Matrix advance(const Matrix& step, bool returns_fitted, Matrix& coef) const;
  Matrix fitted_by(Matrix coef) const;
  // Empty if the steps with a factor of rounded rows do not converge.
  std::optional<Matrix> iterate(const Matrix& y, const Vector& shifts, const Matrix& start,
                                const Factor& factor, double condition, bool refines) const;
  const Basis& basis(Damped damped);
  void solve_by_basis(const Matrix& y, const Vector& shifts, const Matrix& start,
                      const std::vector<Indices>& parts, Solution& solution);

  const FeatureRows& features_;
  const Semidefinite& prior_;
  Summary summary_;
  const Semidefinite identity_;
  Ladder ladder_;
  std::optional<RoundedRules> rounded_;
  double threshold_;
  double negligible_;  // an eigenvalue above this is not rounding
  Vector norms_;
  std::optional<Basis> bases_[3];
  std::map<double, Deficiency> deficiencies_;  // by shift
};

}  // namespace ridgekit

// A factor that eliminates a diagonal block first, and factorises only its Schur complement.
#pragma once

#include "factor/factor.hpp"
#include "linalg/null_space.hpp"
#include "summary/eliminated_gram.hpp"

namespace ridgekit {

// The levels add to the norm of the scaled matrix, and to that of its inverse.
inline constexpr double kConditionOfLevels = 4;

// The diagonal block with the prior's share, at one shift.
struct Pivots {
  Pivots(const EliminatedGram& gram, const Penalty& penalty, double shift);

  Vector precisions;  // of every feature
  Vector inverses;    // for each level; zero where neither data nor prior has a hold on it
  // For each level, the share of its squares that the prior keeps from being eliminated.
  Vector kept_shares;
};

class EliminatedFactor final : public Factor {
 public:
  // R'R is the Schur complement on these independent columns of the rest.
  struct Complement {
    Matrix r;
    Indices columns;
    double condition;  // of the whole matrix
    // If the factor is not of X itself: each of these columns of the rest stands for the
    // combination of them in its row of `basis`.
    Indices mixed{};
    Matrix basis{};
  };

  EliminatedFactor(Method how, std::shared_ptr<const EliminatedGram> gram, Pivots pivots,
                   Complement complement);

  // Completes null vectors of the Schur complement, as columns, to rows over the features.
  Matrix null_rows_from(ConstMatrixRef of_rest) const;
  // A solution that is zero in the dependent columns.
  void solve_basic(MatrixRef columns) const;
  // The last step of making a singular one.
  void set_null_space(NullSpace null);

  void solve(const Vector&, MatrixRef columns) const override;
  Inverse inverse(const Penalty& penalty, const Vector& shifts) const override;
  double condition(double) const override { return complement_.condition; }
  bool is_singular() const override { return *rank < pivots_.precisions.size(); }
  Matrix unseen_part(const Matrix& columns) const override;

 private:
  // Given the rest's values, those of all the features. `of_levels` is what the rest must explain.
  void substitute_back(Matrix of_levels, ConstMatrixRef of_rest, MatrixRef columns) const;

  std::shared_ptr<const EliminatedGram> gram_;
  Pivots pivots_;
  Complement complement_;
  Indices lost_;  // the levels without a pivot, as features
  NullSpace null_;
};

}  // namespace ridgekit

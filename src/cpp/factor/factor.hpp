// One factorisation of A + shift * Penalty, for one shift or for many.
#pragma once

#include "model/penalty.hpp"
#include "model/problems.hpp"

namespace ridgekit {

// For each of its columns c, the inverse is F' diag(variances.col(c)) F. That of a singular matrix
// is a generalised inverse, which serves any vector that is orthogonal to `null`.
struct Inverse {
  // r' inverse r, for each row r and each column.
  Matrix quadratic_forms(const ArrayView& rows) const;

  Indices columns;  // rising
  Matrix root, variances, null;
  Vector log_determinant;  // of the matrix itself
  Vector prior_share;      // shift tr(Penalty inverse): the degrees of freedom that the prior takes
  double amplification;    // of rounding errors
  // Empty, or added to that from an eliminated block. Infinite for an empty, unpenalised feature,
  // which has no row in `null`. quadratic_forms() leaves it out.
  Vector diagonal{};

  Index rank() const {
    return diagonal.size() ? diagonal.array().isFinite().count() - null.rows() : root.rows();
  }
};

// It owns its matrices and never changes, so any number of threads may use it.
class Factor {
 public:
  explicit Factor(Method how) : method(how) {}
  Factor(const Factor&) = delete;
  virtual ~Factor() = default;

  // Overwrites column c with the solution for shifts[c], which this factor must have been made for.
  // Where there are many, it is the shortest.
  virtual void solve(const Vector& shifts, MatrixRef columns) const = 0;
  // c' inverse c, with a row for each of these columns c and a column for each shift.
  virtual Matrix quadratic_forms(const Vector& shifts, Matrix columns) const;
  // With a column for each shift. The caller sets `columns`.
  virtual Inverse inverse(const Penalty& penalty, const Vector& shifts) const = 0;
  // Of the matrix with scaled columns, or of its independent part. Small ones may be overrated.
  virtual double condition(double shift) const = 0;

  virtual bool is_singular() const { return method == kPivotedQr; }
  // Of each column, its part in the null space. Only for a singular factor of the primal.
  virtual Matrix unseen_part(const Matrix& columns) const { return 0 * columns; }

  bool is_orthogonal() const { return method == kQr || method == kPivotedQr; }
  // How much it magnifies rounding: the condition, or for QR only its root.
  double amplification(double shift) const {
    return std::max(is_orthogonal() ? std::sqrt(condition(shift)) : condition(shift), inherited);
  }

  Method method;
  std::optional<Index> rank;  // if it had to find that
  double inherited = 0;       // how much it magnifies rounding that its input already had

 protected:
  // The inverse of R', as accurate as this kind of factor is.
  Matrix inverse_root(ConstMatrixRef r) const;
  // Of R'R for an upper triangular R, which has these columns of the matrix; all if none are given.
  Inverse inverse_of_triangle(ConstMatrixRef r, const Penalty& penalty, const Vector& shifts,
                              const Indices* columns = nullptr) const;
};

}  // namespace ridgekit

#pragma once

#include "factor/factor.hpp"
#include "linalg/column_basis.hpp"
#include "summary/summary.hpp"

namespace ridgekit {

// The QR factor of the design with the prior's rows appended, pivoted if the rank rule calls for
// it.
class QrFactor final : public Factor {
 public:
  // The norms and the threshold by which rank is judged, where they are not the design's own.
  struct RankRule {
    Vector raw_squares;
    double threshold;
  };

  // Q is not kept, so `fitted` problems of this shift are solved on the way.
  QrFactor(Summary& summary, const Penalty& penalty, double shift, const Problems* fitted = nullptr,
           const RankRule* rule = nullptr);
  // A factor of full rank with its `fitted` problems, after these further rows of [X, Y], in O(p^2)
  // a row. The summary need only have the moments of all the rows. If `earlier` is spent, this
  // takes over its matrix.
  QrFactor(QrFactor& earlier, bool is_spent, ConstMatrixRef rows, const Summary& summary,
           const Penalty& penalty, const Problems& fitted);
  // Of a triangle with these rows appended, as a trial of a search: the rank is taken to be full,
  // and the condition counts as infinite.
  QrFactor(Matrix triangle, const ArrayView& rows);

  void solve(const Vector&, MatrixRef columns) const override;
  Inverse inverse(const Penalty& penalty, const Vector& shifts) const override;
  double condition(double) const override { return condition_; }
  Matrix unseen_part(const Matrix& columns) const override { return basis_->unseen_part(columns); }

  auto triangle() const { return system_.leftCols(system_.rows()); }
  // The independent columns, or null if all are.
  const ColumnBasis* basis() const { return basis_.get(); }
  // A row for each dependent column, which the design and the prior's rows annul.
  Matrix null_rows() const { return basis_->null_rows(raw_norms_); }
  // Of the `fitted` problems, each nearest its prior mean.
  const Matrix& coefficients() const { return coefficients_; }

 private:
  void solve_fitted(const Problems& fitted, const Matrix& mean);
  // null_rows() with exact zeros in the penalised columns, if the others have all the dependences.
  Matrix unpenalised_null_rows(const Penalty& penalty, double shift) const;

  Matrix system_, coefficients_;
  Vector raw_norms_;  // of the columns before centring, the prior's rows included
  std::unique_ptr<ColumnBasis> basis_;
  double condition_;
  double inverse_norm_;  // of R'R on the scale of `raw_norms_`; an update may overrate it
  Indices constant_features_;
};

// A rounded penalty annuls a direction only to its own rounding, and its root to far less. So the
// penalty's own rows show which directions it and the design both annul, and the root is made to
// annul those exactly. That changes the penalty by no more than its rounding.
void annul_common_null_space(Summary& summary, const Penalty& penalty, double threshold,
                             Matrix& root);

}  // namespace ridgekit

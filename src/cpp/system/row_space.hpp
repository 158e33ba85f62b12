// A wide problem as a narrow one: n rows span at most n directions of the penalised features.
#pragma once

#include "data/data.hpp"
#include "model/model.hpp"

namespace ridgekit {

class ColumnBasis;
class DualSystem;

// With V an orthonormal basis of that span and S the inverse root of a diagonal prior precision, a
// row x has the coordinates V S (x - origin), followed by its unpenalised features. The narrow
// problem has the same residuals and evidence for any weights on these rows.
class RowSpace {
 public:
  enum class Basis { unwanted, wanted };

  // The arrays of `wide` must outlive this. A system on the same rows may lend its summary.
  RowSpace(const Data& wide, const Model& wide_model, Basis, DualSystem* solved = nullptr);
  RowSpace(const RowSpace&) = delete;

  // From rows of coefficients of the coordinates to those of the features. Needs the basis.
  Matrix lift(ConstMatrixRef rows) const;

  Data data;
  Model model;
  Vector origin, scales;  // the scale of an unpenalised feature is zero
  Matrix basis;
  // A few combinations of the features that the rows annul, in which each feature takes part that a
  // dependence needs. Found only for a shift of zero, where the basis alone would not show that.
  std::optional<Matrix> null;
  // If not, a coordinate may be mere rounding, which only a prior keeps out of a fit.
  bool has_independent_rows = true;

 private:
  Matrix find_coordinates(const Indices& spanning, const Data& wide, Basis, DualSystem* lender);
  Matrix graded_coordinates(const ColumnBasis& columns, const Vector& raw_norms, Index n_rows);

  Indices free_features_;
  Matrix x_, y_;
  Vector x_origin_;
};

}  // namespace ridgekit

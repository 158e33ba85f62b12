// The covariance of the penalised features of a wide fit, from X and the dual's inverse.
#pragma once

#include "runtime/array_view.hpp"
#include "runtime/function_ref.hpp"

namespace ridgekit {

// Let B be the rows of X less `origin`, with each column times its scale, and P the inverse
// root diag(variances.col(c)) root'. By Woodbury's identity, the scaled coefficients of column c
// have the covariance (I - B'PB) / shifts[c], at unit noise.
//
// The intercept and the unpenalised features are the "free part", which a CovariancePart holds as a
// narrow problem. Its root's rows lose `regressions` times the penalised coefficients.
struct DualCovariance {
  // These two give the penalised features' share of the variances, with a column for each shift.
  // `free_root` has the rows of the free part's root, without their column for the intercept.
  Matrix of_coef(ConstMatrixRef free_root) const;
  // `along` has the products of each row with the free part's root.
  Matrix of_rows(const ArrayView& rows, const Matrix& along) const;

  struct Products {
    Matrix seen;   // with the rows of B, in a column for each
    Vector whole;  // with themselves
  };
  // Of the scaled rows, less what the free part predicts of them.
  Products products_with(const ArrayView& rows, const Matrix& along) const;
  // Row i of those, over a row of zeros.
  void read_row(const ArrayView& rows, const Matrix& along, Index i, MatrixRef row) const;
  // (P B v)' in column c for each scaled row v, to more digits than those products have.
  Matrix refined_influences(Index c, const Matrix& scaled_rows) const;
  // Calls visit(first feature, block) for the samples of X less the origin, on several threads.
  void for_each_feature_block(FunctionRef<void(Index, const ArrayView&)> visit) const;

  Index n_normals() const { return x.cols + std::ssize(samples); }
  // A row of deviations of column c for each row of normal values; zero in the free features.
  Matrix draw(Index c, ConstMatrixRef normals) const;

  ArrayView x;            // the caller's, so it must be copied to be kept
  Indices samples;        // the rows that count, rising
  Indices free_features;  // whose scales are zero
  Vector origin, scales;  // for each feature
  Vector root_weights;    // for each sample
  Matrix root{};          // a row for each sample
  Matrix variances{};     // a row for each column of the root
  Vector shifts{};
  double amplification = 1;  // of rounding errors, by the inverse
  Matrix regressions{};
  // What each sample contributes to them. Robust errors need it.
  Matrix regression_weights{};

  // amounts' (X - origin), for a row of amounts for each sample.
  Matrix combine_rows(const Matrix& amounts) const;
};

}  // namespace ridgekit

#include "inference/dual_sandwich.hpp"

#include "factor/ladder.hpp"
#include "inference/covariance.hpp"
#include "linalg/product.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

// From a row of influences for each function.
class InfluenceScores final : public ScoreRows {
 public:
  InfluenceScores(const Matrix& influences, const double* residuals)
      : ScoreRows(influences.cols(), influences.rows(), 8.0 * influences.rows()),
        influences_(influences.transpose()),
        residuals_(residuals) {}

  void read(Index first, MatrixRef out) const override {
    influences_.middle_rows(first, out.rows()).copy_to(out.data(), out.outerStride());
    for (Index i = 0; i < out.rows(); ++i) out.row(i) *= residuals_[first + i];
  }

 private:
  ArrayView influences_;
  const double* residuals_;
};

// The derivatives of functions by the targets of all the rows, at the shift of one column.
class Influences {
 public:
  Influences(const CovariancePart& part, Index c)
      : part_(part),
        dual_(*part.dual),
        c_(c),
        // The amplification may be that of a root.
        may_cancel_(dual_.amplification * dual_.amplification > kVarianceLimit) {}

  // Of predictions. `along` has the products of each row with the free part's root.
  Matrix of_rows(const ArrayView& rows, const Matrix& along) const {
    const auto [seen, whole] = dual_.products_with(rows, along);
    Matrix found = product(seen.transpose(), dual_.root);
    found *= dual_.variances.col(c_).asDiagonal();
    found = product(found, dual_.root.transpose());
    if (may_cancel_)
      refine(transpose_of(seen), whole, found,
             [&](Index i, MatrixRef row) { dual_.read_row(rows, along, i, row); });
    add_product(1, along, dual_.regression_weights.transpose(), found);
    return for_all_rows(std::move(found));
  }

  // Of the coefficients of some features, on several threads. The free ones come last, after zeros
  // have been given for them.
  void of_coef(FunctionRef<void(const Indices&, const Matrix&)> visit) const {
    const Matrix inverse =
        product(Matrix(dual_.root * dual_.variances.col(c_).asDiagonal()), dual_.root.transpose());
    dual_.for_each_feature_block([&](Index first, const ArrayView& block) {
      const Vector whole = dual_.scales.segment(first, block.cols).cwiseAbs2();
      Matrix found = product(block.transposed(), inverse);
      found.array().colwise() *= whole.array().transpose();
      if (may_cancel_)
        refine(whole.asDiagonal() * block.transposed().to_matrix(), whole, found,
               [&](Index j, MatrixRef row) { row(0, first + j) = dual_.scales[first + j]; });
      Indices features(block.cols);
      std::iota(features.begin(), features.end(), first);
      visit(features, for_all_rows(std::move(found)));
    });
    if (const Index n_free = std::ssize(dual_.free_features))
      visit(dual_.free_features, of_rows({dual_.origin.data(), n_free, dual_.x.cols, 0, 1},
                                         transpose_of(part_.root.leftCols(n_free))));
  }

 private:
  // A vector that the data pin down, such as that of a very large feature, has a small influence
  // that the inverse gives as a difference of large terms. Each has a row of products with the
  // samples and a squared length. write_row(i, row) gives vector i over a row of zeros.
  void refine(const Matrix& seen, const Vector& whole, Matrix& found,
              FunctionRef<void(Index, MatrixRef)> write_row) const {
    // What the data leave of any other vector has as much rounding of its own.
    constexpr double kPinnedShare = 0.9;
    const Vector& roots = dual_.root_weights;
    Indices pinned;
    for (Index i = 0; i < seen.rows(); ++i)
      if (seen.row(i).dot(found.row(i)) > kPinnedShare * whole[i]) pinned.push_back(i);
    if (pinned.empty()) return;
    double trace = 0;
    for (Index i = 0; i < roots.size(); ++i)
      trace += (dual_.root.row(i) / roots[i]).cwiseAbs2().dot(dual_.variances.col(c_));
    std::erase_if(pinned, [&](Index i) {
      return trace * seen.row(i).cwiseProduct(roots).norm() <=
             kVarianceLimit * found.row(i).cwiseQuotient(roots).norm();
    });
    if (pinned.empty()) return;
    Matrix rows = zeros(std::ssize(pinned), dual_.x.cols);
    for (Index i = 0; i < rows.rows(); ++i) write_row(pinned[i], rows.row(i));
    put_rows(dual_.refined_influences(c_, rows), pinned, found);
  }

  Matrix for_all_rows(Matrix of_samples) const {
    if (of_samples.cols() == dual_.x.rows) return of_samples;
    Matrix all = zeros(of_samples.rows(), dual_.x.rows);
    put_columns(of_samples, dual_.samples, all);
    return all;
  }

  const CovariancePart& part_;
  const DualCovariance& dual_;
  Index c_;
  bool may_cancel_;
};

// A row for each function, and a column for each row of residuals.
Matrix variances_from(const Matrix& influences, const Matrix& residuals,
                      const std::vector<ScoreTerm>& terms) {
  Matrix variances = zeros(influences.rows(), residuals.rows());
  for (const ScoreTerm& term : terms) {
    if (term.is_of_single_rows()) {
      add_product(term.weight, Matrix(influences.cwiseAbs2()),
                  Matrix(residuals.cwiseAbs2()).transpose(), variances);
      continue;
    }
    for (Index c = 0; c < residuals.rows(); ++c) {
      const InfluenceScores scores(influences, residuals.row(c).data());
      variances.col(c) += term.weight * ScoreSums(scores, term).column_squares();
    }
  }
  return variances;
}

}  // namespace

Matrix DualSandwich::of_coef(const CovariancePart& part) const {
  Matrix variances = uninitialised(part.dual->x.cols, residuals.rows());
  for (const Indices& columns : group_by_shift(part.dual->shifts)) {
    const Matrix own = take_rows(residuals, columns);
    Influences(part, columns[0]).of_coef([&](const Indices& features, const Matrix& influences) {
      const Matrix found = variances_from(influences, own, terms);
      for (Index i = 0; i < found.rows(); ++i)
        put_columns(found.row(i), columns, variances.row(features[i]));
    });
  }
  return variances;
}

Matrix DualSandwich::of_predictions(const CovariancePart& part, const ArrayView& x) const {
  constexpr Index kStep = 240;
  Matrix variances = uninitialised(x.rows, residuals.rows());
  for (const Indices& columns : group_by_shift(part.dual->shifts)) {
    const Matrix own = take_rows(residuals, columns);
    for (Index first = 0; first < x.rows; first += kStep) {
      const ArrayView rows = x.middle_rows(first, std::min(kStep, x.rows - first));
      const Matrix influences = Influences(part, columns[0]).of_rows(rows, part.along_free(rows));
      put_columns(variances_from(influences, own, terms), columns,
                  variances.middleRows(first, rows.rows));
    }
  }
  return variances;
}

Index DualSandwich::n_sums() const {
  Index count = 0;
  for (const ScoreTerm& term : terms) count += term.n_sums(residuals.cols());
  return count;
}

Sandwich DualSandwich::expanded(const CovariancePart& part) const {
  const Index n = residuals.cols(), p = part.dual->x.cols;
  require_memory((n + 3.0 * n_sums()) * p, "the factor of the covariance matrix",
                 "use coef_std or predict_std, which do not form it");
  Sandwich whole{.column = part.columns[0],
                 .origin = Vector::Zero(p),
                 .root = Matrix(0, p + 1),
                 .weights = {},
                 .subtracts = subtracts()};
  const Influences influences(part, 0);
  Matrix of_all = uninitialised(p + 1, n);
  influences.of_coef(
      [&](const Indices& features, const Matrix& found) { put_rows(found, features, of_all); });
  of_all.row(p) = influences.of_rows(whole.origin, part.along_free(whole.origin));
  const InfluenceScores scores(of_all, residuals.data());
  for (const ScoreTerm& term : terms)
    whole.append(ScoreSums(scores, term).to_matrix(), term.weight);
  return whole;
}

}  // namespace ridgekit

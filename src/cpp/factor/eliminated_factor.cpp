#include "factor/eliminated_factor.hpp"

#include "linalg/product.hpp"
#include "linalg/qr.hpp"
#include "linalg/triangular.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"

namespace ridgekit {
namespace {

Matrix with_mixed_rows(Matrix all, const Indices& mixed, const ArrayView& by) {
  put_rows(product(by, take_rows(all, mixed)), mixed, all);
  return all;
}

}  // namespace

Pivots::Pivots(const EliminatedGram& gram, const Penalty& penalty, double shift)
    : precisions(Vector::NullaryExpr(penalty.size(),
                                     [&](Index j) { return shift * penalty.diagonal(j); })) {
  if (!(precisions.maxCoeff() < 1e305))
    throw out_of_range("alpha times the prior precision", "too large");
  for (const Index j : gram.faint)
    if (precisions[j] < kLeastSquare)
      throw out_of_range(gram.split.rows.column_name(j), "too small");
  // By the rank rule, a prior must register beside a constant column to hold it.
  const Moments& moments = gram.split.moments;
  const double threshold = rank_threshold(moments.n_samples, moments.n_features);
  for (const Index j : gram.levels)
    if (moments.summed_squares[j] == 0 &&
        precisions[j] <= threshold * threshold * moments.raw_squares[j])
      precisions[j] = 0;
  const Vector of_levels = take_columns(precisions, gram.levels),
               pivots = gram.level_squares + of_levels;
  inverses = (pivots.array() >= kLeastSquare).select(pivots.cwiseInverse(), 0);
  kept_shares = of_levels.cwiseProduct(inverses);
}

EliminatedFactor::EliminatedFactor(Method how, std::shared_ptr<const EliminatedGram> gram,
                                   Pivots pivots, Complement complement)
    : Factor(how),
      gram_(std::move(gram)),
      pivots_(std::move(pivots)),
      complement_(std::move(complement)),
      null_(Matrix(0, pivots_.precisions.size())) {
  for (Index l = 0; l < pivots_.inverses.size(); ++l)
    if (pivots_.inverses[l] == 0) lost_.push_back(gram_->levels[l]);
  rank = pivots_.precisions.size() - std::ssize(lost_);
}

void EliminatedFactor::set_null_space(NullSpace null) {
  null_ = std::move(null);
  *rank -= null_.rows().rows();
}

void EliminatedFactor::substitute_back(Matrix of_levels, ConstMatrixRef of_rest,
                                       MatrixRef columns) const {
  if (const Indices& mixed = complement_.mixed; mixed.empty())
    gram_->add_coupled(-1, of_rest, of_levels);
  else
    gram_->add_coupled(-1, with_mixed_rows(of_rest, mixed, complement_.basis.transpose()),
                       of_levels);
  for (Index l = 0; l < of_levels.rows(); ++l)
    columns.row(gram_->levels[l]) = pivots_.inverses[l] * of_levels.row(l);
  put_rows(of_rest.topRows(std::ssize(gram_->rest)), gram_->rest, columns);
}

Matrix EliminatedFactor::null_rows_from(ConstMatrixRef of_rest) const {
  Matrix columns = uninitialised(pivots_.precisions.size(), of_rest.cols());
  substitute_back(zeros(pivots_.inverses.size(), of_rest.cols()), of_rest, columns);
  return transpose_of(columns);
}

// The centred system is the one with a column of ones, whose right side is zero.
void EliminatedFactor::solve_basic(MatrixRef columns) const {
  Matrix of_levels = take_rows(columns, gram_->levels),
         of_rest = zeros(gram_->n_rest(), columns.cols());
  gram_->add_coupled_back(-1, pivots_.inverses.asDiagonal() * of_levels, of_rest);
  if (!complement_.mixed.empty())
    of_rest = with_mixed_rows(std::move(of_rest), complement_.mixed, complement_.basis);
  of_rest.topRows(std::ssize(gram_->rest)) += take_rows(columns, gram_->rest);
  Matrix solved = take_rows(of_rest, complement_.columns);
  if (solved.size()) solve_factored(complement_.r, solved);
  of_rest.setZero();
  put_rows(solved, complement_.columns, of_rest);
  substitute_back(std::move(of_levels), of_rest, columns);
}

void EliminatedFactor::solve(const Vector&, MatrixRef columns) const {
  solve_basic(columns);
  null_.remove_from(columns);
}

Matrix EliminatedFactor::unseen_part(const Matrix& columns) const {
  Matrix seen = columns;
  for (const Index j : lost_) seen.row(j).setZero();
  null_.remove_from(seen);
  return columns - seen;
}

Inverse EliminatedFactor::inverse(const Penalty&, const Vector& shifts) const {
  const Index p = pivots_.precisions.size(), r = complement_.r.rows();
  const Moments& moments = gram_->split.moments;
  require_memory(3.0 * r * p, "an inverse for each distinct alpha", "use fewer alphas or features");
  Matrix of_rest = zeros(gram_->n_rest(), r);
  put_rows(transpose_of(inverse_root(complement_.r)), complement_.columns, of_rest);
  Inverse inverse{};
  inverse.root = null_rows_from(of_rest);
  inverse.variances.setOnes(r, shifts.size());
  inverse.null = null_.rows();
  inverse.diagonal.setZero(p);
  put_columns(pivots_.inverses, gram_->levels, inverse.diagonal);
  inverse.prior_share.setConstant(
      shifts.size(),
      pivots_.precisions.dot(inverse.diagonal + column_sums(inverse.root.cwiseAbs2())));
  for (const Index j : lost_) inverse.diagonal[j] = kInfinity;
  inverse.log_determinant.setConstant(
      shifts.size(),
      log_gram_determinant(complement_.r) -
          (pivots_.inverses.array() > 0).select(pivots_.inverses, 1).array().log().sum() -
          (moments.is_centred ? std::log(moments.total_weight) : 0));
  inverse.amplification = is_singular() ? kInfinity : amplification(shifts[0]);
  return inverse;
}

}  // namespace ridgekit

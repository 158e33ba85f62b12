#include "factor/eliminated_rungs.hpp"

#include "factor/cholesky_factor.hpp"
#include "factor/qr_factor.hpp"
#include "linalg/blocks.hpp"
#include "linalg/cholesky.hpp"
#include "linalg/product.hpp"
#include "linalg/triangular.hpp"
#include "runtime/memory.hpp"

namespace ridgekit {
namespace {

// This share of the diagonal, above its rounding, lets Cholesky run through a singular matrix. A
// dependent column's pivot is then that times the squared length of its null vector.
constexpr double kPivotFloor = 1e-12, kDependentPivot = 1e-7;
// An entry of a null vector above this share of the largest is never taken for noise.
constexpr double kMostNoise = 1e-7;
// A null vector from the Gram matrix gets this many corrections from X.
constexpr int kMostNullCorrections = 2;
// The null vectors that share a pass over X.
constexpr Index kNullBlock = 32;

// The rest less its regression on the levels, and then a row for what the prior keeps of each
// level. Their Gram matrix is the Schur complement, without the rest's own prior.
class WithinRows final : public RowSource {
 public:
  WithinRows(const EliminatedGram& gram, const Pivots& pivots)
      : RowSource(gram.row_values.size() + gram.level_squares.size(), gram.n_rest(), 0),
        gram_(gram),
        pivots_(pivots) {}

  bool read(Index first, MatrixRef rows, double* weights) const override {
    const SplitSummary& split = gram_.split;
    const Index n = gram_.row_values.size(), s = gram_.n_scattered(),
                count = std::clamp<Index>(n - first, 0, rows.rows());
    const Matrix dense = split.parts().dense.middle_rows(std::min(first, n), count).to_matrix();
    const Compressed& runs = gram_.row_rest;
    rows.setZero();
    for (Index r = 0, i = first; r < count; ++r, ++i) {
      if ((weights[r] = split.weights[i]) == 0) continue;
      for (Index e = runs.starts[i]; e < runs.starts[i + 1]; ++e)
        rows(r, runs.indices[e]) = runs.values[e];
      for (Index c = s; c < std::ssize(gram_.rest); ++c)
        rows(r, c) = dense(r, gram_.dense_places[c - s]) - split.moments.origin[gram_.rest[c]] -
                     split.moments.offset[gram_.rest[c]];
      if (split.moments.is_centred) rows(r, n_features - 1) = 1;
      if (gram_.row_values[i] != 0) add_slopes(-gram_.row_values[i], gram_.row_levels[i], rows, r);
    }
    for (Index r = count, l = first + count - n; r < rows.rows(); ++r, ++l) {
      weights[r] = gram_.level_squares[l] * pivots_.kept_shares[l];
      add_slopes(1, l, rows, r);
    }
    return true;
  }

  std::string column_name(Index) const override { return "X"; }

 private:
  void add_slopes(double scale, Index level, MatrixRef rows, Index r) const {
    if (const double squares = gram_.level_squares[level]; squares >= kLeastSquare)
      gram_.add_coupling_row(scale / squares, level, &rows(r, 0));
  }

  const EliminatedGram& gram_;
  const Pivots& pivots_;
};

// The making of one factor.
class Elimination {
 public:
  Elimination(std::shared_ptr<const EliminatedGram> gram, const Penalty& penalty, double shift)
      : gram_(std::move(gram)),
        moments_(gram_->split.moments),
        pivots_(*gram_, penalty, shift),
        norms_((moments_.summed_squares.head(penalty.size()) + pivots_.precisions).cwiseSqrt()),
        scales_(of_rest(norms_, std::sqrt(moments_.total_weight))) {}

  std::shared_ptr<const Factor> by_cholesky(double limit, double full_rank_limit) const {
    const Matrix schur = schur_complement();
    const auto factorise = [&](Indices columns) -> std::shared_ptr<EliminatedFactor> {
      auto complement = cholesky_of(schur, std::move(columns), limit);
      if (!complement || !(complement->condition <= full_rank_limit)) return nullptr;
      return std::make_shared<EliminatedFactor>(kCholesky, gram_, pivots_, std::move(*complement));
    };
    if (auto factor = factorise(index_range(schur.rows()))) return factor;

    const auto [basis, dependent] = guess_dependence(schur);
    auto complement = dependent.empty() ? std::nullopt : cholesky_of(schur, basis, limit);
    if (!complement || !(complement->condition <= full_rank_limit)) return nullptr;
    Matrix slopes = -take_columns(take_rows(schur, dependent), basis).transpose();
    if (slopes.size()) solve_factored(complement->r, slopes);
    Matrix null = zeros(schur.rows(), std::ssize(dependent));
    put_rows(slopes, basis, null);
    for (Index d = 0; d < null.cols(); ++d) null(dependent[d], d) = 1;
    const auto factor =
        std::make_shared<EliminatedFactor>(kCholesky, gram_, pivots_, std::move(*complement));
    Matrix rows = factor->null_rows_from(null);
    if (!confirm(*factor, rows)) return nullptr;
    return with_null_space(factor, std::move(rows));
  }

  std::shared_ptr<const Factor> by_qr() const {
    const WithinRows within(*gram_, pivots_);
    Moments moments = summarise(within, false, Extent::none);
    moments.products.resize(within.n_features, 0);
    Summary summary(within, std::move(moments));
    const Semidefinite prior(of_rest(pivots_.precisions, 0), within.n_features, "prior_precision");
    const QrFactor::RankRule rule{of_rest(moments_.raw_squares, moments_.total_weight),
                                  threshold()};
    const QrFactor qr(summary, Penalty(prior), 1, nullptr, &rule);
    const ColumnBasis* const basis = qr.basis();
    EliminatedFactor::Complement complement{basis ? basis->triangle() : Matrix(qr.triangle()),
                                            basis ? basis->basis() : index_range(within.n_features),
                                            kConditionOfLevels};
    if (const Index size = complement.r.rows())
      complement.condition *=
          size * scaled_inverse_norm(complement.r, take_columns(scales_, complement.columns), 0);
    const auto factor =
        std::make_shared<EliminatedFactor>(qr.method, gram_, pivots_, std::move(complement));
    if (!basis) return factor;
    Matrix rows = factor->null_rows_from(transpose_of(qr.null_rows()));
    clear_noise(rows, norms_, noise(*factor));
    return with_null_space(factor, std::move(rows));
  }

 private:
  Vector of_rest(const Vector& of_features, double of_ones) const {
    Vector values = Vector::Constant(gram_->n_rest(), of_ones);
    values.head(std::ssize(gram_->rest)) = take_columns(of_features, gram_->rest);
    return values;
  }

  double threshold() const { return rank_threshold(moments_.n_samples, moments_.n_features); }

  // In a null vector, relative to its largest term.
  double noise(const Factor& factor) const {
    return std::min(kEpsilon * (64 * factor.amplification(0) + 4 * std::sqrt(moments_.n_samples)),
                    kMostNoise);
  }

  Matrix schur_complement() const {
    Matrix schur = gram_->complement(pivots_.inverses);
    schur.diagonal() += of_rest(pivots_.precisions, 0);
    if (moments_.is_centred) {
      const Vector sums = gram_->dense_coupling.rightCols(1).transpose(),
                   &squares = gram_->level_squares;
      const Vector explained =
          (squares.array() > 0).select(sums.cwiseQuotient(squares).cwiseProduct(sums), 0);
      schur.bottomRightCorner(1, 1).setConstant(gram_->ones_within +
                                                explained.dot(pivots_.kept_shares));
    }
    mirror_upper(schur);
    return schur;
  }

  std::optional<EliminatedFactor::Complement> cholesky_of(const Matrix& schur, Indices columns,
                                                          double limit) const {
    if (columns.empty()) return {{{}, {}, 1}};
    const bool is_whole = std::ssize(columns) == schur.rows();
    Matrix r = is_whole ? schur : take_columns(take_rows(schur, columns), columns);
    Vector scales = take_columns(scales_, columns);
    const Index last = r.rows() - 1;
    const double of_ones = r(last, last),
                 condition = kConditionOfLevels *
                             cholesky_with_condition(r, scales, kDirectLimit / kConditionOfLevels);
    double amplification = condition;
    // The levels may leave little of the ones, as they do without a rare first level. That little
    // is known to all its digits, so it magnifies the factor's rounding only by its root.
    if (condition > limit && condition < kInfinity && moments_.is_centred &&
        columns[last] == schur.rows() - 1) {
      scales[last] = std::sqrt(of_ones);
      amplification = std::sqrt(condition * kConditionOfLevels * scaled_inverse_norm(r, scales, 0));
    }
    if (!(amplification <= limit)) return {};
    return {{std::move(r), std::move(columns), condition}};
  }

  // The independent columns of the rest and the dependent ones. The largest come last and so are
  // the ones dropped: without a rare level, the others would still be nearly dependent.
  std::pair<Indices, Indices> guess_dependence(const Matrix& schur) const {
    Indices order = index_range(schur.rows()), basis, dependent;
    std::ranges::stable_sort(order, {}, [&](Index j) { return scales_[j]; });
    const Vector squares = take_columns(scales_, order).cwiseAbs2();
    Matrix r = take_columns(take_rows(schur, order), order);
    r.diagonal() += kPivotFloor * squares;
    if (!ridgekit::cholesky(r)) return {};
    for (Index i = 0; i < r.rows(); ++i)
      (r(i, i) * r(i, i) < kDependentPivot * squares[i] ? dependent : basis).push_back(order[i]);
    std::ranges::sort(basis);
    return {basis, dependent};
  }

  // Whether X and the prior annul these rows by the rank rule, once they have been corrected.
  bool confirm(const EliminatedFactor& factor, Matrix& rows) const {
    for (Index first = 0; first < rows.rows(); first += kNullBlock)
      if (!confirm_block(factor, rows.middleRows(first, std::min(kNullBlock, rows.rows() - first))))
        return false;
    return true;
  }

  bool confirm_block(const EliminatedFactor& factor, MatrixRef rows) const {
    const SplitSummary& split = gram_->split;
    const Vector raw_squares = moments_.raw_squares.head(rows.cols()) + pivots_.precisions;
    Matrix columns = zeros(rows.cols(), block_width(rows.rows()));
    for (int round = 0;; ++round) {
      clear_noise(rows, norms_, noise(factor));
      columns.leftCols(rows.rows()) = rows.transpose();
      Matrix fitted = split.centred().times(columns);
      const Matrix squares = columns.cwiseAbs2();
      const Vector held = weighted_squares(split.weights, fitted) +
                          weighted_row_sum(pivots_.precisions, squares),
                   sizes = weighted_row_sum(raw_squares, squares);
      if ((held.array() <= threshold() * threshold() * sizes.array()).all()) return true;
      if (round == kMostNullCorrections) return false;
      scale_rows(split.weights, fitted, fitted);
      Matrix gradient = split.centred().transposed_times(fitted);
      add_scaled_rows(pivots_.precisions, columns, gradient);
      factor.solve_basic(gradient);
      rows -= gradient.leftCols(rows.rows()).transpose();
    }
  }

  std::shared_ptr<const Factor> with_null_space(std::shared_ptr<EliminatedFactor> factor,
                                                Matrix rows) const {
    NullSpace null(std::move(rows));
    if (null.condition() > kDirectLimit) {
      const Vector lengths = (null.rows() * norms_.asDiagonal()).rowwise().norm();
      Matrix reduced = reduced_null_rows(
          transpose_of(null.rows()) * lengths.cwiseInverse().asDiagonal(), norms_, noise(*factor));
      if (reduced.rows() == lengths.size() && confirm(*factor, reduced))
        null = NullSpace(std::move(reduced));
    }
    factor->set_null_space(std::move(null));
    return factor;
  }

  std::shared_ptr<const EliminatedGram> gram_;
  const Moments& moments_;
  const Pivots pivots_;
  // Of the features and of the rest, with the prior's rows: the scale of their rounding.
  const Vector norms_, scales_;
};

}  // namespace

double EliminatedRungs::full_rank_limit(double shift) const {
  // An empty level is no threat to the rank of the others.
  const Moments& whole = gram_->split.moments;
  Moments held;
  held.n_features = whole.n_features;
  held.n_samples = whole.n_samples;
  held.summed_squares = (whole.summed_squares.array() > 0).select(whole.summed_squares, 1);
  held.raw_squares = (whole.summed_squares.array() > 0).select(whole.raw_squares, 1);
  return rank_limit(held, penalty_, shift);
}

bool EliminatedRungs::serves(const Factor& factor, double shift, double limit) const {
  return factor.condition(shift) <= std::min(limit, full_rank_limit(shift));
}

std::shared_ptr<const Factor> EliminatedRungs::cholesky(double shift, double limit) {
  return Elimination(gram_, penalty_, shift).by_cholesky(limit, full_rank_limit(shift));
}

Rungs::Careful EliminatedRungs::careful(double shift, double, const Problems*) {
  return {Elimination(gram_, penalty_, shift).by_qr()};
}

}  // namespace ridgekit

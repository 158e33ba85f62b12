#include "system/reduced_dual.hpp"

#include "factor/refinement.hpp"
#include "linalg/normal_product.hpp"
#include "linalg/product.hpp"
#include "linalg/qr.hpp"
#include "linalg/triangular.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

// The amplification of a QR factor up to which refinement with it converges safely.
constexpr double kDualQrLimit = 1e11;
// What refinement reaches with residuals in float64.
constexpr double kDualTolerance = 1e-13;
// Rows whose norms are within this ratio leave a direct solve its ten digits.
constexpr double kRowSpread = 10;

// With fewer columns, multiplying X from the left is worth a transposed copy of the result.
constexpr Index kLeastBroadColumns = 64;

Matrix columns_of(const Matrix& values, const Indices& part) {
  return values.size() ? take_columns(values, part) : Matrix();
}

}  // namespace

ReducedDual::ReducedDual(const FeatureRows& features, const Data& data, const Semidefinite& prior,
                         const Ladder::Rules& rules, const std::optional<RoundedRules>& rounded,
                         std::optional<Moments> known)
    : features_(features),
      prior_(prior),
      summary_(known ? Summary(features, std::move(*known))
                     : Summary(features, false, rounded.has_value())),
      identity_(features.n_features),
      ladder_(summary_, Penalty(identity_), rules),
      rounded_(rounded),
      threshold_(rank_threshold(std::ssize(features.samples()), features.n_rows)) {
  const Vector sample = data.raw_row(features.samples()[0]);
  double largest = 0;
  for (Index j = 0; j < sample.cols(); ++j)
    if (prior.diagonal(j) > 0)
      largest = std::max(largest, sample(j) * sample(j) / prior.diagonal(j));
  const double squares = summary_.moments().summed_squares.sum();
  negligible_ =
      4 * threshold_ * threshold_ *
      (largest * features.sample_weights().sum() + squares + features.free_moves_estimate(squares));
}

Solution ReducedDual::solve(const Matrix& y, const Vector& shifts, const Matrix& start) {
  Solution solution(0, y.cols());
  // The condition is that of rows scaled alike. A small row can have a large multiplier, whose
  // rounding then reaches the large rows.
  const auto small_rows_cancel = [&](const Factor& factor, const Indices& part, double condition) {
    const auto squares = summary_.moments().gram().diagonal().transpose().cwiseAbs();
    const double largest =
        std::sqrt(squares.maxCoeff()) / (kRowSpread * ladder_.rules().direct_limit);
    if (largest * condition <= std::sqrt(squares.minCoeff())) return false;
    Matrix terms = take_columns(y, part);
    const Vector given = column_sums(terms.cwiseAbs2());
    factor.solve(take_columns(shifts, part), terms);
    terms = (largest * squares.cwiseSqrt()).asDiagonal() * terms;
    return (column_sums(terms.cwiseAbs2()).array() > given.array()).any();
  };
  const auto fit_part = [&](const Factor& factor, const Indices& part) {
    const Vector own = take_columns(shifts, part);
    double condition = 0;
    for (const double shift : own) condition = std::max(condition, factor.condition(shift));
    if (!clears_rank(condition, own.minCoeff())) return false;
    const bool is_rounded = summary_.moments().is_rounded, is_all = std::ssize(part) == y.cols();
    const bool refines = factor.is_orthogonal() || condition > ladder_.rules().direct_limit ||
                         start.size() || is_rounded || small_rows_cancel(factor, part, condition);
    auto coef = is_all ? iterate(y, own, start, factor, condition, refines)
                       : iterate(take_columns(y, part), own, columns_of(start, part), factor,
                                 condition, refines);
    if (!coef) return false;
    solution.methods |=
        factor.method | (refines ? kRefinement : 0u) | (is_rounded ? rounded_method() : 0u);
    if (is_all) {
      solution.coef = std::move(*coef);
      return true;
    }
    if (solution.coef.size() == 0) solution.coef = uninitialised(features_.n_rows, y.cols());
    put_columns(*coef, part, solution.coef);
    return true;
  };
  const std::vector<Indices> left = ladder_.climb(shifts, [&](const Ladder::Rung& rung) {
    const Factor& factor = rung.factor;
    if (factor.method == kPivotedQr ||
        (factor.method == kQr && !(factor.amplification(shifts[rung.columns[0]]) <= kDualQrLimit)))
      return false;
    if (summary_.moments().is_rounded) return fit_part(factor, rung.columns);
    return std::ranges::all_of(split_by_refinement(rung, shifts),
                               [&](const Indices& part) { return fit_part(factor, part); });
  });
  if (!left.empty()) solve_by_basis(y, shifts, start, left, solution);
  if (shifts.minCoeff() > negligible_) return solution;
  for (Index c = 0; c < y.cols(); ++c)
    if (is_negligible(shifts[c]) && deficiency(shifts[c]) != Deficiency::none)
      solution.is_rank_deficient[c] = true;
  return solution;
}

ReducedDual::Deficiency ReducedDual::deficiency(double shift) {
  if (!deficiencies_.contains(shift))
    deficiencies_.emplace(shift, breaks_rank_rule(shift)        ? Deficiency::dependent_features
                                 : features_.hides_prior(shift) ? Deficiency::hidden_prior
                                                                : Deficiency::none);
  return deficiencies_.at(shift);
}

// Whether the least eigenvalue is safely above the rounding of the uncentred features.
bool ReducedDual::clears_rank(double condition, double shift) const {
  const double least_diagonal = summary_.moments().gram().diagonal().minCoeff() + shift;
  return std::max(least_diagonal / condition, shift) > negligible_;
}

const Vector& ReducedDual::norms() {
  if (norms_.size() == 0) norms_ = features_.feature_norms();
  return norms_;
}

bool ReducedDual::is_unpenalised(Index j, double shift) {
  return shift == 0 || std::sqrt(shift * prior_.diagonal(j)) <= threshold_ * norms()[j];
}

Index ReducedDual::n_unpenalised(double shift) {
  Index count = 0;
  for (Index j = 0; j < features_.n_rows; ++j)
    count += prior_.diagonal(j) > 0 && is_unpenalised(j, shift);
  return count;
}

// Only features beside which the prior is lost in rounding can be undetermined. They are, if they
// are dependent once the others have explained what their own prior lets them.
bool ReducedDual::breaks_rank_rule(double shift) {
  const Index n = features_.n_features, n_loose = n_unpenalised(shift);
  if (n_loose == 0 || n_loose > n) return n_loose > n;
  Matrix loose = zeros(n + n_loose, n_loose);
  Vector loose_norms(n_loose), factors = Vector::Zero(features_.n_rows), row(n);
  for (Index j = 0, place = 0; j < features_.n_rows; ++j) {
    const double root = std::sqrt(shift * prior_.diagonal(j));
    if (prior_.diagonal(j) == 0) continue;
    if (!is_unpenalised(j, shift)) {
      factors[j] = 1 / root;
      continue;
    }
    double unused;
    features_.read(j, row, &unused);
    loose.col(place).head(n) = row;
    loose(n + place, place) = root;
    loose_norms[place++] = norms()[j];
  }
  const auto are_dependent = [&](double share) {
    const double singular = std::pow(share / threshold_, 2);
    return !(scaled_inverse_norm(triangle_of(loose), loose_norms, singular) < singular);
  };
  // The others leave at least this share of any direction.
  if (!are_dependent(1 / std::hypot(1, factors.cwiseProduct(norms()).stableNorm()))) return false;
  Matrix explained = Matrix::Identity(n, n);
  RowBlock block(features_, 128);
  block.for_each(0, features_.n_rows, [&](Index first) {
    absorb_rows(Matrix(factors.segment(first, block.size()).asDiagonal() * block.rows()),
                explained);
  });
  solve_upper_transposed(explained, loose.topRows(n));
  return are_dependent(1);
}

// Adds (B step) / prior to `coef` in one pass, and returns B' coef if asked.
Matrix ReducedDual::advance(const Matrix& step, bool returns_fitted, Matrix& coef) const {
  if (const auto& x = features_.whole()) {
    const Matrix amounts = features_.expand(step);
    if (returns_fitted && !x->lazy)
      return features_.reduce_targets(
          normal_product(x->transposed(), amounts, [&](Index first, MatrixRef change) {
            change = coef.middleRows(first, change.rows()) += change;
          }));
    const bool is_thin =
        x->is_native() && x->lies_by_rows() && step.cols() > 1 && step.cols() < kLeastBroadColumns;
    if (!is_thin && prior_.is_identity())
      add_product(1, x->transposed(), amounts, coef);
    else
      coef += features_.variances().asDiagonal() *
              (is_thin ? transpose_of(product(amounts.transpose(), *x))
                       : product(x->transposed(), amounts));
    return returns_fitted ? features_.reduce_targets(product(*x, coef)) : Matrix();
  }
  const Index n_parts = threads_for_pass(features_, step.cols());
  Matrix fitted = Matrix::Zero(step.rows(), step.cols());
  parallel_sum(features_.n_rows, 8, n_parts, fitted, [&](Index begin, Index end, MatrixRef sum) {
    RowBlock block(features_, 128);
    block.for_each(begin, end, [&](Index first) {
      Matrix change = Matrix::Zero(block.size(), step.cols());
      add_product(1, block.rows(), step, change, Part::whole, &block.upcoming);
      for (Index j = 0; j < block.size(); ++j)
        coef.row(first + j) += block.weight(j) * change.row(j);
      if (returns_fitted)
        add_product(1, block.rows().transpose(), coef.middleRows(first, block.size()), sum);
    });
  });
  return fitted;
}

Matrix ReducedDual::fitted_by(Matrix coef) const {
  return advance(Matrix::Zero(features_.n_features, coef.cols()), true, coef);
}

// Corrections go to the coefficients themselves, so each rounding error amounts to a small
// relative change of one feature.
std::optional<Matrix> ReducedDual::iterate(const Matrix& y, const Vector& shifts,
                                           const Matrix& start, const Factor& factor,
                                           double condition, bool refines) const {
  Matrix dual = y, coef = start.size() ? start : zeros(features_.n_rows, y.cols());
  if (start.size()) dual -= fitted_by(coef);
  factor.solve(shifts, dual);
  Matrix fitted = advance(dual, refines, coef), step;
  if (!refines) return coef;
  const auto relative = [](const Matrix& part, const Matrix& whole) {
    return (part.cwiseAbs().colwise().maxCoeff().array() /
            (whole.cwiseAbs().colwise().maxCoeff().array() + std::numeric_limits<double>::min()))
        .maxCoeff();
  };
  const auto propose = [&] {
    step = y - fitted - dual * shifts.asDiagonal();
    const double misfit = relative(step, y);
    factor.solve(shifts, step);
    dual += step;
    return std::max(misfit, relative(step, dual));
  };
  const auto accept = [&](bool is_last) { fitted = advance(step, !is_last, coef); };
  if (summary_.moments().is_rounded) {
    if (!refine_rounded(*rounded_, condition, propose, accept)) return {};
    return coef;
  }
  const double contraction = factor.is_orthogonal() ? 1 : kEpsilon * condition;
  // A step that grew has met rounding, but still repairs the fitted values.
  if (refine(contraction, kDualTolerance, propose, accept).has_diverged) accept(true);
  return coef;
}

// Where the prior damps rounding noise, a column is judged against its own size, not its mean's.
const ReducedDual::Basis& ReducedDual::basis(Damped damped) {
  std::optional<Basis>& basis = bases_[int(damped)];
  if (basis) return *basis;
  const Index p = features_.n_rows, n = features_.n_features;
  require_memory(3.0 * p * n, "the pivoted QR factor of this singular problem",
                 "use a larger alpha");
  Matrix columns = uninitialised(p, n);
  Vector scales(p);
  RowBlock block(features_, 128);
  block.for_each(0, p, [&](Index first) {
    for (Index j = 0; j < block.size(); ++j)
      columns.row(first + j) =
          (scales[first + j] = std::sqrt(block.weight(j))) * block.rows().row(j);
  });
  const Vector raw = norms().cwiseProduct(scales), own = columns.rowwise().norm(),
               sizes = damped == Damped::all ? own
                       : damped == Damped::varying
                           ? (own.array() > threshold_ * raw.array()).select(own, raw).eval()
                           : raw;
  return basis.emplace(Basis{ColumnBasis(std::move(columns), sizes, threshold_), scales, raw, own});
}

// A problem of full rank has one answer, of which no remainder may be dropped as rounding.
const ReducedDual::Basis& ReducedDual::basis_at(double shift) {
  const Deficiency found = deficiency(shift);
  if (found == Deficiency::none) return basis(Damped::all);
  const bool is_damped =
      2 * n_unpenalised(shift) < features_.n_features || found == Deficiency::hidden_prior;
  return basis(is_damped ? Damped::varying : Damped::none);
}

void ReducedDual::solve_by_basis(const Matrix& y, const Vector& shifts, const Matrix& start,
                                 const std::vector<Indices>& parts, Solution& solution) {
  if (solution.coef.size() == 0) solution.coef = uninitialised(features_.n_rows, y.cols());
  solution.methods |= kPivotedQr;
  for (const Indices& part : parts) {
    const double shift = shifts[part[0]];
    const auto& [columns, scales, raw, own] = basis_at(shift);
    if (!solution.rank) solution.rank = columns.rank();
    const Vector inverse_scales = (scales.array() > 0).select(scales.cwiseInverse(), 0);
    const Matrix mean =
        start.size() ? Matrix(inverse_scales.asDiagonal() * take_columns(start, part)) : Matrix();
    put_columns(scales.asDiagonal() * columns.least_squares(take_columns(y, part), shift, mean),
                part, solution.coef);
    const bool loses_a_column =
        (own.array().max(std::sqrt(shift)) <= threshold_ * raw.array() && scales.array() > 0).any();
    if (loses_a_column || n_unpenalised(shift) > columns.rank())
      for (const Index c : part) solution.is_rank_deficient[c] = true;
  }
}

}  // namespace ridgekit

#include "system/many_tall.hpp"

#include <cfloat>

#include "data/subset.hpp"
#include "linalg/broad_product.hpp"
#include "linalg/probes.hpp"
#include "linalg/product.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "summary/other_targets.hpp"
#include "system/coefficient_probes.hpp"
#include "system/many_operator.hpp"
#include "system/primal.hpp"

namespace ridgekit {
namespace {

// Up to this condition, the inverse of float32 sums is within a few percent of the true one, which
// is enough to measure errors by. It also puts the rank beyond doubt.
constexpr double kSingleGramLimit = 1e5;
// The rounding of a float32 sum as a share of the length of its terms, and what its square grows by
// if they all have one sign.
constexpr double kSumRounding = 1.2e-7, kAlignedGrowth = 50;
// These targets are summed with X, and show whether float32 would serve the rest. Redoing a quarter
// of the rest costs more than it saves.
constexpr Index kSampledTargets = 8, kHopelessSampled = 2;
// The rows of X that are converted at a time.
constexpr Index kConvertedRows = 64;
// Past this many doubles, the threads share one matrix of sums instead of each having their own.
constexpr double kMostPrivateSums = 32e6;
// For the few targets that a Gram matrix in float32 leaves in doubt: a tenth of the promise.
constexpr RoundedRules kDoubtfulRules{1e-7, 6};

// Spread across Y, whose targets may come in kinds. They only guide the route, so values that are
// not finite in float32 or vanish in it count as 0, and are left to the fit of their own target.
Matrix sampled_targets(const ArrayView& y, Index count) {
  Matrix sample = uninitialised(y.rows, count);
  parallel_blocks(y.rows, kNarrowDepth, threads_for(64.0 * sample.size()), [&](Index top, Index n) {
    for (Index t = 0; t < count; ++t)
      y.block(top, (2 * t + 1) * y.cols / (2 * count), n, 1).copy_to(&sample(top, t), count);
    for (double& value : std::span(sample.data() + top * count, n * count))
      if (!(std::abs(value) <= FLT_MAX && std::abs(value) >= FLT_TRUE_MIN)) value = 0;
  });
  return sample;
}

// Empty if there are no rows, or if their squares are out of float32's range.
std::optional<Moments> single_moments(const DataRows& rows, bool centre) {
  const Index p = rows.n_features, q = rows.n_columns();
  Moments moments = summarise(rows, centre, Extent::none);
  if (moments.n_samples == 0) return {};
  const Index n_parts = p > PackedGram::kWidestPrivate ? 1 : threads_for_pass(rows, p / 4.0);
  require_memory((n_parts + 2.0) * p * q, "the Gram matrix and its factor", "use fewer features");
  moments.products = zeros(p, q);
  parallel_sum(rows.n_rows, 8, n_parts, moments.products,
               [&](Index begin, Index end, MatrixRef sum) {
                 for_each_centred_block(
                     rows, moments, kNarrowDepth, begin, end, [&](RowBlock& block, Index) {
                       add_product(1, block.features().transpose(), block.rows(), sum, Part::upper,
                                   &block.upcoming, Precision::float32);
                     });
               });
  const Vector squares = moments.centred_squares().head(p);
  if (!((moments.products.diagonal().transpose() - squares).array().abs() <=
        squares.array() / kSingleGramLimit)
           .all())
    return {};
  return moments;
}

// Fits targets to the X of `moments`, whose factor needs no refinement.
class TallFit {
 public:
  // With the targets that are still to be fitted.
  struct Attempt {
    Solution solution;
    Indices doubtful;

    bool has_failed() const { return std::ssize(doubtful) == solution.coef.cols(); }
  };

  TallFit(const DataRows& rows, const Moments& moments, const Factor& factor, double shift)
      : rows_(rows), moments_(moments), factor_(factor), shift_(shift) {}

  Solution by_operator(bool is_single) const {
    Matrix left = uninitialised(p_, n_);
    for_each_strip(0, n_, (p_ + 32.0) * left.size(), [&](Index first, Index count) {
      Matrix block(count, p_);
      read(first, block);
      block = weights_.segment(first, count).asDiagonal() * block;
      ArrayView(block).transposed().copy_to(&left(0, first), n_);
      solve(left.middleCols(first, count));
    });
    const auto right = [&](Index first, Index count, Matrix&) {
      return rows_.data().y.block(0, first, n_, count);
    };
    return apply_operator({left, right, moments_.is_centred, is_single}, rows_, moments_);
  }

  Solution by_sums() const { return finish(sum<double>(Matrix(p_, 0), false)); }

  // Empty if the sampled targets leave little hope. A Gram matrix in float32 needs its penalty.
  std::optional<Attempt> by_single_sums(const Penalty* of_single_gram) const {
    Matrix sampled = moments_.cross();
    solve(sampled);
    CoefficientProbes probes(rows_, moments_);
    probes.balance(sampled);
    // In these directions, the residual of the normal equations has the probes of the error.
    Matrix directions = transpose_of(probes.matrix());
    solve(directions);
    const Vector expected = expected_misses(directions, sampled, of_single_gram);
    if (std::ssize(doubtful_columns(expected, probes.of(sampled).allowed)) >= kHopelessSampled)
      return {};
    Sums sums = sum<float>(directions, of_single_gram);
    const Matrix exact = std::move(sums.probes_of_cross);
    if (of_single_gram)
      sums.probes_of_gram += shift_ * of_single_gram->times(directions).transpose();
    const Matrix of_gram = std::move(sums.probes_of_gram);
    Solution solution = finish(std::move(sums));
    Vector misses(k_), allowed(k_);
    for_each_strip(0, k_, 2.0 * directions.size() * k_, [&](Index first, Index count) {
      const auto coef = solution.coef.middleCols(first, count);
      auto found = probes.of(coef);
      if (of_single_gram) found.values = product(of_gram, coef);
      misses.segment(first, count) =
          column_lengths(found.values - exact.block(0, first, directions.cols(), count));
      allowed.segment(first, count) = found.allowed;
    });
    Indices doubtful = doubtful_columns(misses, allowed);
    solution.methods = kFloat32;
    return Attempt{std::move(solution), std::move(doubtful)};
  }

 private:
  struct Sums {
    Vector means;  // of Y, if there is an intercept
    Matrix cross;
    Matrix probes_of_gram, probes_of_cross;  // in float64
  };

  void solve(MatrixRef columns) const {
    factor_.solve(Vector::Constant(columns.cols(), shift_), columns);
  }

  // Rows of X about their mean.
  void read(Index first, MatrixRef block) const {
    rows_.data().x.middle_rows(first, block.rows()).copy_to(block.data(), block.outerStride());
    for (Index i = 0; moments_.is_centred && i < block.rows(); ++i)
      block.row(i) = block.row(i) - moments_.origin.head(p_) - moments_.offset.head(p_);
  }

  // As far as a few beyond the first that has a weight.
  Data first_rows() const {
    const Index first =
                    std::find_if(weights_.begin(), weights_.end(), [](double w) { return w > 0; }) -
                    weights_.begin(),
                count = std::min(n_, first + kConvertedRows);
    const Data& data = rows_.data();
    return {data.x.middle_rows(0, count), data.y.middle_rows(0, count),
            data.weights.empty() ? data.weights : data.weights.middle_rows(0, count)};
  }

  // The lengths that the probes would show if each sum were rounded at random.
  Vector expected_misses(const Matrix& directions, const Matrix& coef, bool is_gram_single) const {
    const Vector gains = directions.rowwise().squaredNorm().transpose(),
                 squares = moments_.centred_squares().head(moments_.products.cols());
    Matrix products = moments_.products.cwiseAbs2();
    mirror_upper(products.leftCols(p_));
    const Vector of_columns =
        gains.dot(squares.head(p_)) * squares + kAlignedGrowth * product(gains, products);
    Vector variances = of_columns.tail(coef.cols());
    if (is_gram_single) add_product(1, of_columns.head(p_), Matrix(coef.cwiseAbs2()), variances);
    return kSumRounding * (variances / moments_.n_samples).cwiseSqrt();
  }

  // Y is taken about `origin`, if there is one. One more exact row then gives its weighted sums.
  template <class Scalar>
  Sums sum_range(const Matrix& directions, bool probes_gram, const Vector& origin, Index begin,
                 Index end) const {
    const Data& data = rows_.data();
    const Index n_probes = directions.cols(), step = even_step(end - begin, kNarrowDepth);
    Sums sums{{}, zeros(p_, k_), zeros(n_probes, p_), zeros(n_probes + (origin.size() > 0), k_)};
    MatrixOf<Scalar> left(p_, float_row_stride(step));
    Matrix images(step, sums.probes_of_cross.rows()), buffer(kConvertedRows, p_);
    for (Index top = begin; top < end; top += step) {
      const Index height = std::min(step, end - top), below = top + height;
      for (Index first = 0; first < height; first += kConvertedRows) {
        auto block = buffer.topRows(std::min(kConvertedRows, height - first));
        auto own = images.block(first, 0, block.rows(), n_probes);
        const auto weights = weights_.segment(top + first, block.rows()).asDiagonal();
        read(top + first, block);
        own = weights * product(block, directions);
        if (probes_gram) add_product(1, own.transpose(), block, sums.probes_of_gram);
        if (!data.weights.empty()) block = weights * block;
        ArrayView(block).transposed().copy_to(&left(0, first), left.cols());
      }
      if (origin.size())
        images.col(n_probes).head(height) = weights_.segment(top, height).transpose();
      for_each_strip(0, k_, double(height) * p_ * k_, [&](Index first, Index count) {
        const Index next = first + count;
        const BroadProduct block{left.leftCols(height), images.topRows(height).transpose(),
                                 next < k_
                                     ? data.y.block(top, next, height, std::min(count, k_ - next))
                                     : data.x.middle_rows(below, std::min(step, end - below))};
        sums.probes_of_cross.middleCols(first, count) +=
            block.apply(data.y.block(top, first, height, count),
                        origin.size() ? origin.data() + first : nullptr,
                        sums.cross.middleCols(first, count), BroadProduct::Result::added);
      });
    }
    return sums;
  }

  template <class Scalar>
  Sums sum(const Matrix& directions, bool probes_gram) const {
    const Vector origin = moments_.is_centred ? means_of_targets(first_rows()) : Vector();
    Index n_parts = std::min(threads_for(double(n_) * p_ * k_), ceil_div(n_, kNarrowDepth));
    if (double(n_parts) * p_ * k_ > kMostPrivateSums) n_parts = 1;
    std::vector<Sums> parts(n_parts);
    parallel_ranges(n_, 1, n_parts, [&](Index part, Index begin, Index end) {
      parts[part] = sum_range<Scalar>(directions, probes_gram, origin, begin, end);
    });
    Sums sums = std::move(parts[0]);
    for (const Sums& part : std::span(parts).subspan(1))
      for (const auto field : {&Sums::cross, &Sums::probes_of_gram, &Sums::probes_of_cross})
        sums.*field += part.*field;
    if (origin.size())
      sums.means = origin + sums.probes_of_cross.row(directions.cols()) / moments_.total_weight;
    return sums;
  }

  Solution finish(Sums sums) const {
    Solution solution(0, k_);
    solution.coef = std::move(sums.cross);
    solve(solution.coef);
    if (moments_.is_centred)
      solution.intercept = sums.means - product(Vector(moments_.mean().head(p_)), solution.coef);
    return solution;
  }

  const DataRows& rows_;
  const Moments& moments_;
  const Factor& factor_;
  const double shift_;
  const Index n_ = rows_.n_rows, p_ = rows_.n_features, k_ = rows_.n_targets;
  const Vector weights_ = rows_.all_weights();
};

// Gives the targets in doubt the solution of `refit`.
Solution with_refits(TallFit::Attempt attempt, const Data& data,
                     FunctionRef<Solution(const DataRows&)> refit) {
  if (attempt.doubtful.empty()) return std::move(attempt.solution);
  // Among the others, a bad value would lose its position.
  if (has_non_finite(attempt.solution.coef.data(), data.n_targets())) data.check_all();
  const Subset others = Subset::of_targets(data, attempt.doubtful);
  attempt.solution.put(refit(DataRows(others.data)), attempt.doubtful);
  return std::move(attempt.solution);
}

// The rungs are a Gram matrix in float32, an exact one with float32 or float64 sums, and then those
// of any other fit.
Solution climb_tall(const Plan& route, const DataRows& rows, const Penalty& penalty, double shift,
                    bool fit_intercept) {
  const Data& data = rows.data();
  const ManyTargets& many = *route.many;
  const Matrix targets = many.solves_rows ? Matrix() : sampled_targets(data.y, kSampledTargets);
  const DataRows sample(many.solves_rows
                            ? with_targets(data, 0, 0)
                            : Data{data.x, targets, data.weights, {}, false, data.x_origin});
  const auto named = [](Solution solution, const Moments& moments) {
    solution.methods |= kCholesky;
    solution.n_samples = {moments.n_samples};
    return solution;
  };
  std::optional<TallFit::Attempt> attempt;
  if (auto moments = many.has_single_gram ? single_moments(sample, fit_intercept) : std::nullopt) {
    Summary summary(sample, std::move(*moments));
    Ladder ladder(summary, penalty, {kSingleGramLimit, false, false});
    const auto refined = [&](const DataRows& others) {
      Moments rounded = summary.moments();
      rounded.is_rounded = true;
      return PrimalSystem(Summary(sample, std::move(rounded)), penalty, route.rules, kDoubtfulRules)
          .fit(others, {Vector::Constant(others.n_targets, shift)});
    };
    if (const Factor* factor = ladder.cholesky(shift))
      attempt = TallFit(rows, summary.moments(), *factor, shift).by_single_sums(&penalty);
    if (attempt && !attempt->has_failed())
      return named(with_refits(std::move(*attempt), data, refined), summary.moments());
  }

  PrimalSystem system(Summary(sample, fit_intercept), penalty, route.rules);
  const Moments& moments = system.summary().moments();
  const Factor* const factor = system.ladder().cholesky(shift);
  if (!factor || !(factor->condition(shift) <= route.rules.direct_limit)) {
    const Problems problems{Vector::Constant(rows.n_targets, shift)};
    if (factor) return system.fit(rows, problems);
    // QR is more accurate if it reflects the targets too.
    PrimalSystem whole(summarise_targets(moments, rows, Extent::features), penalty, route.rules);
    whole.ladder().skip_cholesky(shift);
    return whole.fit(problems);
  }
  const TallFit fit(rows, moments, *factor, shift);
  if (many.solves_rows) return named(fit.by_operator(many.is_single), moments);
  const auto by_sums = [&](const DataRows& some) {
    return TallFit(some, moments, *factor, shift).by_sums();
  };
  if (!attempt) attempt = fit.by_single_sums(nullptr);
  if (!attempt || attempt->has_failed()) return named(by_sums(rows), moments);
  return named(with_refits(std::move(*attempt), data, by_sums), moments);
}

}  // namespace

Solution fit_many_tall(const Plan& route, const DataRows& rows, const Semidefinite& prior,
                       const Problems& problems, bool fit_intercept) {
  const double depth = route.many->solves_rows ? rows.n_rows : kNarrowDepth;
  require_memory(rows.n_features * (1.25 * rows.n_targets + 1.5 * depth), "the coefficients",
                 "fit fewer targets or alphas at a time");
  Solution solution = climb_tall(route, rows, Penalty(prior), problems.shifts[0], fit_intercept);
  // A bad value of a target reaches each of its coefficients.
  if (has_non_finite(solution.coef.data(), rows.n_targets)) rows.data().check_all();
  return solution;
}

}  // namespace ridgekit

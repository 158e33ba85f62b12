#include "system/many_tall.hpp"

#include "data/subset.hpp"
#include "factor/cholesky_factor.hpp"
#include "linalg/probes.hpp"
#include "linalg/product.hpp"
#include "linalg/tile.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "system/coefficient_probes.hpp"
#include "system/system.hpp"

namespace ridgekit {
namespace {

// Up to this condition, the inverse of float32 sums is within a few percent of the true one, which
// is enough to measure errors by. It also puts the rank beyond doubt.
constexpr double kSingleSumsLimit = 1e5;
// Up to these magnifications of their rounding, float32 sums and short ones keep the promise even
// for targets of pure noise.
constexpr double kMostMagnification = 1.6, kMostShortMagnification = 3.2;
// Fewer targets are better refined.
constexpr Index kLeastTallTargets = 24;
// Nearer to a square, float32 sums are magnified too much, which shows only once they are made.
constexpr Index kLeastRowsPerFeature = 2;

// In float32 multiply-adds: converting a value, and its probes.
constexpr double kConversionCost = 30, kProbeCost = 2 * CoefficientProbes::kCount;
// The share of the float64 route's cost up to which this one is worth its risk.
constexpr double kMostCostShare = 0.85;

// The rows of X that are converted together, and the widest strip of targets for a thread.
constexpr Index kBatchRows = 8 * kNarrowDepth, kTallStrip = 480, kConvertedRows = 64;

// The targets to which the operator is applied at a time, while they are in cache.
constexpr Index kOperatorStrip = 240;

bool are_plain_and_many(const DataRows& rows, const Problems& problems) {
  return problems.size() >= kLeastTallTargets && rows.n_rows > rows.n_features &&
         !rows.data().x.lazy && !rows.data().omit_nan && rows.targets().empty() &&
         problems.targets.empty() && problems.rotation.size() == 0 &&
         problems.prior_mean.size() == 0 && (problems.shifts.array() == problems.shifts[0]).all();
}

bool suits_single_sums(const DataRows& rows) {
  const double p = rows.n_features, k = rows.n_targets, products = p * (p / 2 + k);
  return rows.data().x.type == ScalarType::float32 && rows.n_rows >= kLeastRowsPerFeature * p &&
         products + (kConversionCost + kProbeCost) * (2 * p + k) <
             kMostCostShare * (2 * products + kConversionCost * (p + k)) &&
         fits_in_memory(p * (3 * p + 2 * k + kBatchRows));
}

Moments moments_of_features(const Data& data, bool centre, Extent extent) {
  return summarise(DataRows({data.x, data.y.block(0, 0, data.y.rows, 0), data.weights}), centre,
                   extent);
}

// The rows sqrt(weight) (x - mean), a batch at a time in float32.
class CentredBatches {
 public:
  CentredBatches(const DataRows& rows, const Moments& moments)
      : roots(rows.all_weights().cwiseSqrt()),
        n_parts(threads_for(32.0 * std::min(kBatchRows, rows.n_rows) * rows.n_features)),
        x_(rows.data().x),
        mean_(moments.mean().head(x_.cols)),
        batch_(x_.cols, float_row_stride(std::min(kBatchRows, x_.rows))) {}

  // Calls see(part, place in the batch, rows) on the threads for the float64 rows of each batch,
  // and then use(first row, batch).
  void for_each(FunctionRef<void(Index, Index, ConstMatrixRef)> see,
                FunctionRef<void(Index, const ArrayView&)> use) {
    for (Index top = 0; top < x_.rows; top += kBatchRows) {
      check_interrupt();
      const Index height = std::min(kBatchRows, x_.rows - top);
      parallel_ranges(height, kConvertedRows, n_parts, [&](Index part, Index begin, Index end) {
        Matrix buffer(kConvertedRows, x_.cols);
        for (Index first = begin; first < end; first += kConvertedRows) {
          auto block = buffer.topRows(std::min(kConvertedRows, end - first));
          read(x_, top + first, mean_, block);
          ArrayView(block).transposed().copy_to(&batch_(0, first), batch_.cols());
          see(part, first, block);
        }
      });
      use(top, batch_.leftCols(height).transpose());
    }
  }

  // Weighted rows of any array about a point, from row `first`.
  void read(const ArrayView& from, Index first, Eigen::Ref<const Vector> origin,
            MatrixRef block) const {
    from.middle_rows(first, block.rows()).copy_to(block.data(), block.outerStride());
    for (Index i = 0; i < block.rows(); ++i)
      block.row(i) = roots[first + i] * (block.row(i) - origin);
  }

  const Vector roots;
  const Index n_parts;

 private:
  const ArrayView x_;
  const Vector mean_;
  MatrixOf<float> batch_;  // a row for each feature
};

// A point near the mean of Y, which is exact for a constant target.
Vector origin_of_targets(const ArrayView& y, const Vector& roots) {
  const Vector weights = roots.head(std::min(y.rows, kConvertedRows)).cwiseAbs2();
  Index heaviest;
  if (weights.maxCoeff(&heaviest) == 0) return Vector::Zero(y.cols);
  const Matrix top = y.middle_rows(0, weights.size()).to_matrix();
  return top.row(heaviest) +
         product(weights, Matrix(top.rowwise() - top.row(heaviest))) / weights.sum();
}

struct TargetSums {
  Matrix cross;       // X'Y, from float32 products
  Vector mean;        // of Y
  Matrix of_x, of_y;  // the probes of X'X and X'Y, in float64
};

// `directions` has a column for each probe.
TargetSums sum_targets(const DataRows& rows, CentredBatches& batches, const Matrix& directions,
                       Precision precision, bool centre) {
  const ArrayView& y = rows.data().y;
  const Index p = rows.n_features, k = y.cols, n_probes = directions.cols();
  const Vector origin = centre ? origin_of_targets(y, batches.roots) : Vector::Zero(k);
  TargetSums sums{zeros(p, k), Vector::Zero(k), Matrix::Zero(n_probes, p), zeros(n_probes, k)};
  std::vector<Matrix> parts(batches.n_parts, sums.of_x);
  Matrix images(kBatchRows, n_probes);
  const auto probe_rows = [&](Index part, Index first, ConstMatrixRef block) {
    auto own = images.middleRows(first, block.rows());
    own.setZero();
    add_product(1, block, directions, own);
    add_product(1, own.transpose(), block, parts[part]);
  };
  const Index n_threads = threads_for(double(kBatchRows) * p * k),
              n_strips = round_up(ceil_div(k, kTallStrip), n_threads),
              width = round_up(ceil_div(k, n_strips), kTileColsOf<float>);
  batches.for_each(probe_rows, [&](Index top, const ArrayView& batch) {
    parallel_for(ceil_div(k, width), n_threads, [&](Index strip) {
      const Index left = strip * width, count = std::min(width, k - left);
      Matrix buffer(kNarrowDepth, count);
      Lookahead ahead;
      for (Index first = 0; first < batch.rows; first += kNarrowDepth) {
        auto block = buffer.topRows(std::min(kNarrowDepth, batch.rows - first));
        batches.read(y.block(0, left, y.rows, count), top + first, origin.segment(left, count),
                     block);
        const Index next = top + first + block.rows();
        ahead.clear();
        y.block(next, left, std::min(kNarrowDepth, y.rows - next), count).announce(ahead);
        add_product(1, batch.middle_rows(first, block.rows()).transposed(), block,
                    sums.cross.middleCols(left, count), Part::whole, &ahead, precision);
        add_product(1, images.middleRows(first, block.rows()).transpose(), block,
                    sums.of_y.middleCols(left, count));
        for (Index i = 0; centre && i < block.rows(); ++i)
          sums.mean.segment(left, count) += batches.roots[top + first + i] * block.row(i);
      }
    });
  });
  for (const Matrix& part : parts) sums.of_x += part;
  sums.mean = origin + sums.mean / batches.roots.squaredNorm();
  return sums;
}

// By how much the rounding of X'Y grows in the fitted values, relative to those of pure noise.
double magnification(const Moments& moments, ConstMatrixRef directions) {
  Matrix gram = moments.gram();
  mirror_upper(gram);
  return std::sqrt(product(Vector(gram.diagonal()), Matrix(directions.cwiseAbs2())).sum() /
                   product(gram, directions).cwiseProduct(directions).sum());
}

// Empty unless Cholesky's factor needs no refinement, and the result is finite.
std::optional<Solution> fit_by_operator(const DataRows& rows, const Semidefinite& prior,
                                        const Problems& problems, bool fit_intercept) {
  const Data& data = rows.data();
  const Index n = rows.n_rows, p = rows.n_features, k = rows.n_targets;
  if (!fits_in_memory(2.0 * p * (n + k))) return {};
  const Moments moments = moments_of_features(data, fit_intercept, Extent::features);
  const auto factor = moments.n_samples ? CholeskyFactor::of(moments, Penalty(prior),
                                                             problems.shifts[0], kDirectLimit)
                                        : nullptr;
  if (!factor) return {};
  const Vector weights = rows.all_weights(), shares = weights / weights.sum(),
               mean = moments.mean().head(p);
  Matrix map = transpose_of(data.x);
  for (Index j = 0; j < p; ++j)
    map.row(j) = (map.row(j).array() - moments.origin[j] - moments.offset[j]) * weights.array();
  factor->solve(problems.shifts, map);
  // The intercept absorbs any shift of Y, and this one spares a large mean from rounding.
  Index heaviest;
  weights.maxCoeff(&heaviest);
  Solution solution(0, k);
  solution.coef = fit_intercept ? uninitialised(p, k) : product(map, data.y);
  const Index n_threads = threads_for(double(n) * (p + 8) * k);
  const auto fit_centred_strip = [&](Index strip) {
    check_interrupt();
    const Index first = strip * kOperatorStrip, count = std::min(kOperatorStrip, k - first);
    const ArrayView y = data.y.block(0, first, n, count);
    auto coef = solution.coef.middleCols(first, count);
    coef.setZero();
    const Vector origin = y.middle_rows(heaviest, 1).to_matrix();
    Vector offset = Vector::Zero(count);
    for (Index top = 0; top < n; top += kNarrowDepth) {
      Matrix block = y.middle_rows(top, std::min(kNarrowDepth, n - top)).to_matrix();
      for (Index i = 0; i < block.rows(); ++i) {
        block.row(i) -= origin;
        offset += shares[top + i] * block.row(i);
      }
      add_product(1, map.middleCols(top, block.rows()), block, coef);
    }
    solution.intercept.segment(first, count) = (origin - product(mean, coef)) + offset;
  };
  if (fit_intercept) parallel_for(ceil_div(k, kOperatorStrip), n_threads, fit_centred_strip);
  if (has_non_finite(solution.coef.data(), solution.coef.size()) || !solution.intercept.allFinite())
    return {};
  solution.methods = kCholesky;
  solution.n_samples = {moments.n_samples};
  return solution;
}

std::optional<Solution> fit_by_single_sums(const DataRows& rows, const Semidefinite& prior,
                                           const Problems& problems, bool fit_intercept) {
  const Data& data = rows.data();
  const Index p = rows.n_features, k = rows.n_targets;
  const double shift = problems.shifts[0];
  const Penalty penalty(prior);
  Moments moments = moments_of_features(data, fit_intercept, Extent::none);
  if (moments.n_samples == 0) return {};
  CentredBatches batches(rows, moments);
  moments.products = zeros(p, p);
  // The products of correlated columns do not cancel, so long sums of them round the most.
  const auto add_batch = [&](Index, const ArrayView& batch) {
    add_product(1, batch.transposed(), batch, moments.products, Part::upper, nullptr,
                Precision::short_float32);
  };
  batches.for_each([](Index, Index, ConstMatrixRef) {}, add_batch);
  // Where the squares have underflowed or overflowed, the diagonal shows it.
  const Vector squares = moments.centred_squares().head(p);
  if (!((moments.products.diagonal().transpose() - squares).array().abs() <=
        squares.array() / kSingleSumsLimit)
           .all())
    return {};
  const auto factor = CholeskyFactor::of(moments, penalty, shift, kSingleSumsLimit);
  if (!factor) return {};

  const CoefficientProbes probes(rows, moments);
  Matrix directions = transpose_of(probes.matrix());
  factor->solve(problems.shifts, directions);
  const double growth = magnification(moments, directions.rightCols(CoefficientProbes::kOfFitted));
  // A target that X explains has fitted values up to sqrt(n / p) times those of noise.
  if (!(growth < kMostShortMagnification * std::max(1.0, 0.3 * std::sqrt(1.0 * rows.n_rows / p))))
    return {};
  TargetSums sums = sum_targets(
      rows, batches, directions,
      growth < kMostMagnification ? Precision::float32 : Precision::short_float32, fit_intercept);

  Solution solution(0, k);
  solution.coef = std::move(sums.cross);
  factor->solve(problems.shifts, solution.coef);
  sums.of_x += shift * penalty.times(directions).transpose();
  add_product(-1, sums.of_x, solution.coef, sums.of_y);
  const Indices doubtful = probes.doubtful(sums.of_y, probes.of(solution.coef));
  if (std::ssize(doubtful) == k) return {};
  if (fit_intercept) {
    solution.intercept = sums.mean;
    add_product(-1, Vector(moments.mean().head(p)), solution.coef, solution.intercept);
  }
  solution.methods = kCholesky | kFloat32;
  solution.n_samples = {moments.n_samples};
  if (doubtful.empty()) return solution;
  // Among the others, a bad value would lose its position.
  data.check_values(data.y, "Y");
  const Subset others = Subset::of_targets(data, doubtful);
  solution.put(solve_problems(DataRows(others.data), prior,
                              {Vector::Constant(std::ssize(doubtful), shift)}, fit_intercept),
               doubtful);
  return solution;
}

}  // namespace

std::optional<Solution> fit_many_tall(const Plan& route, const DataRows& rows,
                                      const Semidefinite& prior, const Problems& problems,
                                      bool fit_intercept) {
  if (route.form != Form::primal || route.rounded || !are_plain_and_many(rows, problems)) return {};
  if (suits_single_sums(rows)) return fit_by_single_sums(rows, prior, problems, fit_intercept);
  if (rows.n_targets < std::max(2 * rows.n_rows, kOperatorStrip)) return {};
  return fit_by_operator(rows, prior, problems, fit_intercept);
}

}  // namespace ridgekit

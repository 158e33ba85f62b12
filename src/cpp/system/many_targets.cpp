#include "system/many_targets.hpp"

#include "factor/cholesky_factor.hpp"
#include "linalg/product.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "system/coefficient_probes.hpp"

namespace ridgekit {
namespace {

// As far within the promise for float32 as a tenth of kDirectLimit is within that for float64.
constexpr double kSingleDirectLimit = 1e7;
// With fewer targets, or fewer rows, the passes around the product take most of the time.
constexpr Index kLeastManyTargets = 96, kLeastManyRows = 32;
// With a shorter product, float32 saves less than its probes cost.
constexpr Index kLeastSingleDepth = 128;
// Whole register tiles of either scalar: the targets that try float32 first, and the widest strip.
constexpr Index kTrialTargets = 48, kWidestStrip = 480;

// Calls visit(first, count) for strips of [begin, end), on as many threads as `work` is worth.
void for_each_strip(Index begin, Index end, double work, FunctionRef<void(Index, Index)> visit) {
  if (begin == end) return;
  const Index n_threads = threads_for(work),
              n_strips = round_up(ceil_div(end - begin, kWidestStrip / 2), n_threads),
              width = round_up(ceil_div(end - begin, n_strips), kTrialTargets);
  parallel_for(ceil_div(end - begin, width), n_threads, [&](Index strip) {
    check_interrupt();
    const Index first = begin + strip * width;
    visit(first, std::min(width, end - first));
  });
}

// coef = left * right, a strip of targets at a time.
class CoefficientProduct {
 public:
  CoefficientProduct(const Matrix& left, TargetColumns right, Solution& solution)
      : left_(left), right_(right), coef_(solution.coef) {}

  // Returns the targets that it has finished: none if float32 does not suit these data.
  Index in_single_precision(const CoefficientProbes& probes) {
    rounded_left_.resize(left_.rows(), left_.cols());
    prefer_huge_pages(rounded_left_.data(), rounded_left_.size() * sizeof(float));
    for_each_strip(0, left_.rows(), 16.0 * left_.size(), [&](Index first, Index count) {
      ArrayView(left_.middleRows(first, count)).copy_to(&rounded_left_(first, 0), left_.cols());
    });
    probes_of_left_ = probes.of(left_);
    const Matrix right = right_(0, kTrialTargets);
    if (!round_strip(probes, right, 0).empty()) {
      precision_ = Precision::short_float32;
      if (!fit_strip(probes, right, 0)) return kTrialTargets;
    }
    is_rounded = true;
    for_each_strip(kTrialTargets, coef_.cols(), work(), [&](Index first, Index count) {
      fit_strip(probes, right_(first, count), first);
    });
    return coef_.cols();
  }

  void in_double_precision(Index begin) {
    for_each_strip(begin, coef_.cols(), work(), [&](Index first, Index count) {
      multiply(left_, right_(first, count), Precision::float64, coef_.middleCols(first, count));
    });
  }

  bool is_rounded = false;

 private:
  double work() const { return double(left_.size()) * coef_.cols(); }

  // By blocks of rows, which are still in cache after they are cleared.
  static void multiply(const ArrayView& left, const Matrix& right, Precision precision,
                       MatrixRef out) {
    const Index height = is_serial() ? kWidestStrip : left.rows;
    for (Index i = 0; i < left.rows; i += height) {
      auto rows = out.middleRows(i, std::min(height, left.rows - i));
      rows.setZero();
      add_product(1, left.middle_rows(i, rows.rows()), right, rows, Part::whole, nullptr,
                  precision);
    }
  }

  // Returns the columns in doubt.
  Indices round_strip(const CoefficientProbes& probes, const Matrix& right, Index first) {
    auto out = coef_.middleCols(first, right.cols());
    multiply(rounded_left_, right, precision_, out);
    const Matrix exact = product(probes_of_left_, right);
    return probes.doubtful(probes.of(out) - exact, exact);
  }

  // False if it had to do the whole strip again.
  bool fit_strip(const CoefficientProbes& probes, const Matrix& right, Index first) {
    const Indices doubtful = round_strip(probes, right, first);
    auto out = coef_.middleCols(first, right.cols());
    if (std::ssize(doubtful) == out.cols())
      multiply(left_, right, Precision::float64, out);
    else if (!doubtful.empty())
      put_columns(product(left_, take_columns(right, doubtful)), doubtful, out);
    return std::ssize(doubtful) < out.cols();
  }

  const Matrix& left_;
  TargetColumns right_;
  Matrix& coef_;
  MatrixOf<float> rounded_left_;
  Matrix probes_of_left_;
  Precision precision_ = Precision::float32;
};

}  // namespace

double unrefined_limit(const DataRows& rows) {
  return rows.data().x.type == ScalarType::float32 ? kSingleDirectLimit : kDirectLimit;
}

bool suits_many_targets(const DataRows& rows, const FeatureRows& features,
                        const Problems& problems) {
  // From half as many targets as rows, a copy of X takes little more room than the coefficients.
  return problems.size() >= std::max(kLeastManyTargets, rows.n_rows / 2) &&
         features.n_features >= kLeastManyRows && problems.targets.empty() &&
         problems.rotation.size() == 0 && problems.prior_mean.size() == 0 &&
         features.free_features().empty() && rows.targets().empty() && !rows.data().x.lazy &&
         !rows.data().omit_nan &&
         fits_in_memory(rows.n_features * (problems.size() + 1.5 * rows.n_rows));
}

Solution fit_many_targets(const DataRows& rows, const FeatureRows& features, bool fit_intercept,
                          const DualSolutions& solutions) {
  const Index p = rows.n_features, k = rows.n_targets, side = features.n_features;
  const bool finishes_rows = p < k,
             may_round = rows.data().x.type == ScalarType::float32 && side >= kLeastSingleDepth;
  const Moments moments =
      fit_intercept || may_round ? summarise(rows, fit_intercept, Extent::none) : Moments();
  Matrix left = uninitialised(p, side);
  const double work = left.size() * (finishes_rows * side + 32.0);
  for_each_strip(0, p, work, [&](Index first, Index count) {
    auto own = left.middleRows(first, count);
    if (Vector variances(count); features.read(first, own, variances.data()))
      own = variances.asDiagonal() * own;
    if (finishes_rows) own = solutions.finish_rows(own);
  });
  const auto right = [&](Index first, Index count) {
    Matrix columns = solutions.dual(first, count);
    return finishes_rows ? columns : solutions.finish(std::move(columns));
  };
  Solution solution(0, k);
  solution.coef = uninitialised(p, k);
  CoefficientProduct product(left, right, solution);
  product.in_double_precision(
      may_round ? product.in_single_precision(CoefficientProbes(rows, moments)) : 0);
  if (fit_intercept) {
    const Vector mean = moments.mean();
    solution.intercept = mean.segment(p, k);
    add_product(-1, mean.head(p), solution.coef, solution.intercept);
  }
  solution.methods = kDual | (product.is_rounded ? kFloat32 : 0u);
  solution.n_samples = {std::ssize(features.samples())};
  return solution;
}

std::optional<Solution> fit_many_targets(const DataRows& rows, const FeatureRows& features,
                                         ReducedDual& system, const Problems& problems,
                                         bool fit_intercept) {
  const double shift = problems.shifts[0];
  if (!suits_many_targets(rows, features, problems) || system.is_negligible(shift) ||
      (problems.shifts.array() != shift).any() || system.summary().moments().is_rounded)
    return {};
  const Semidefinite identity(features.n_features);
  const auto factor = CholeskyFactor::of(system.summary().moments(), Penalty(identity), shift,
                                         unrefined_limit(rows));
  if (!factor) return {};
  const auto dual = [&](Index first, Index count) {
    return features.reduce_targets(rows.data().y.block(0, first, rows.n_rows, count).to_matrix());
  };
  const auto solve = [&](Matrix columns) {
    factor->solve(problems.shifts, columns);
    return columns;
  };
  const auto solve_rows = [&](Matrix own) { return transpose_of(solve(transpose_of(own))); };
  Solution solution = fit_many_targets(rows, features, fit_intercept, {dual, solve, solve_rows});
  solution.methods |= factor->method;
  return solution;
}

}  // namespace ridgekit

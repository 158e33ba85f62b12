#include "batch/shared_design.hpp"

#include "runtime/errors.hpp"

namespace ridgekit {
namespace {

// Targets that differ in their missing rows each need a factor, which lanes find sooner up to here.
constexpr Index kMostFeaturesWithGaps = 64;

// The arrays of a stack, side by side.
class SideBySide final : public LazyMatrix {
 public:
  SideBySide(const Stack& stack, Index size)
      : LazyMatrix(stack.first.rows, size * stack.first.cols), stack_(stack) {}

  // In place where strides can express it.
  ArrayView view() const {
    ArrayView whole = stack_.first;
    if (whole.cols == 1) whole.col_stride = stack_.step;
    if (stack_.step != whole.cols * whole.col_stride) return *this;
    whole.cols = cols;
    return whole;
  }

  void copy_block(Index row, Index col, MatrixRef out) const override {
    const Index k = stack_.first.cols;
    for (Index done = 0, count; done < out.cols(); done += count) {
      const Index first = (col + done) % k;
      count = std::min(k - first, out.cols() - done);
      stack_[(col + done) / k]
          .block(row, first, out.rows(), count)
          .copy_to(out.data() + done, out.outerStride());
    }
  }

 private:
  Stack stack_;
};

// A value for each target of each problem, from a row of one or of k, or from the diagonals of
// k x k matrices.
Vector per_column(const Stack& stack, Index size, Index k) {
  if (stack.first.empty()) return {};
  Vector values(size * k);
  Matrix own(stack.first.rows, stack.first.cols);
  for (Index i = 0; i < size; ++i) {
    if (i == 0 || stack.step) stack[i].copy_to(own.data(), own.cols());
    for (Index t = 0; t < k; ++t) values[i * k + t] = own(t % own.rows(), t % own.cols());
  }
  return values;
}

// Whether a problem's work on X in its lane exceeds what its targets cost as columns of one large
// problem. Costs are in multiply-adds, as measured.
bool pays_to_share(const Data& first, const MemberSolver& members) {
  constexpr double kReadCost = 6, kCopyCost = 20, kErrorsCost = 2000, kShiftCost = 15'000;
  const StackedModel& model = members.model;
  const double n = first.n_samples(), p = first.n_features(), k = first.n_targets();
  const bool has_own_shift = model.alpha.step || !model.shares_matrices();
  return (n + p) * p * (p / 2 + kReadCost) >=
         k * ((k > 1) * kCopyCost * n + (members.outputs.coef_std ? kErrorsCost : 0)) +
             has_own_shift * kShiftCost;
}

bool has_gaps(const ArrayView& y) {
  return find_entry(y, [](double value) { return std::isnan(value); }, true).has_value();
}

}  // namespace

bool solve_on_shared_design(const StackedData& data, const MemberSolver& members) {
  const Data& first = data.first;
  const StackedModel& stacked = members.model;
  const Index size = data.n_problems, p = first.n_features(), k = first.n_targets();
  if (size == 1 || data.x_step || data.weight_step || first.weights.cols > 1 ||
      !first.noise.empty() || stacked.prior_precision.step || !members.has_separate_targets ||
      !pays_to_share(first, members))
    return false;
  const SideBySide targets({first.y, data.y_step}, size), means(stacked.prior_mean, size);
  const ArrayView y = targets.view();
  if (first.omit_nan && p <= kMostFeaturesWithGaps &&
      has_gaps(y.lies_by_rows() ? y : y.transposed()))
    return false;
  const Vector alphas = per_column(stacked.alpha, size, k),
               noise = per_column(stacked.noise, size, k),
               ties = per_column(stacked.prior_target_precision, size, k);
  try {
    const Model model(
        {alphas, noise, stacked.prior_mean.first.empty() ? ArrayView() : means.view(),
         stacked.prior_precision.first, ties, stacked.noise_is_covariance, stacked.fit_intercept},
        p, size * k);
    members.solve_side_by_side({first.x, y, first.weights, {}, first.omit_nan}, model);
  } catch (const BadInput&) {
    return false;
  }
  return true;
}

}  // namespace ridgekit

#include "lasso/lasso_search.hpp"

#include "data/subset.hpp"
#include "lasso/quadratic.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "runtime/stage.hpp"

namespace ridgekit {
namespace {

// The multiply-adds that one fit of a path takes at the least.
constexpr double kLeastFitCost = 1e5;

}  // namespace

LassoSearch::LassoSearch(const Data& data, bool fit_intercept, bool is_positive, Stopping stopping,
                         std::vector<Split> splits, Index n_alphas)
    : data_(data),
      fit_intercept_(fit_intercept),
      is_positive_(is_positive),
      stopping_(stopping),
      splits_(std::move(splits)),
      weights_(DataRows(data).all_weights()) {
  if (!(weights_.sum() > 0)) throw NoData();
  for (size_t i = 0; i < splits_.size(); ++i)
    if (std::ranges::none_of(splits_[i].train, [&](Index row) { return weights_[row] > 0; }))
      throw BadInput("the training rows of split " + std::to_string(i) +
                     " of cv are empty: none has a positive weight");
  if (!prefers_whole_gram(data, n_alphas)) return;
  try {
    blocks_ = BlockMoments::of(data, splits_, fit_intercept);
  } catch (const BadInput&) {
    data.check_all();  // names the row among all, and not within its block
    throw;
  }
  whole_ = blocks_ ? blocks_->of(index_range(data.n_samples()))
                   : summarise(DataRows(data), fit_intercept);
}

double LassoSearch::entry_point() const {
  Vector slopes;
  if (whole_) {
    slopes = whole_->cross().transpose();
  } else {
    const DataRows rows(data_);
    const auto quadratic = quadratic_on_residuals(rows, fit_intercept_);
    quadratic->set_target(0, {});
    slopes = quadratic->restart(Vector::Zero(data_.n_features()));
  }
  return std::max(is_positive_ ? slopes.maxCoeff() : slopes.cwiseAbs().maxCoeff(), 0.0) /
         weights_.sum();
}

LassoPath LassoSearch::path(const Data& data, double total_weight, double ratio,
                            const Vector& alphas, const Moments* known) const {
  const Index p = data.n_features();
  const Vector ridge = Vector::Constant(1, total_weight * (1 - ratio));
  const Model model({.alpha = ridge, .fit_intercept = fit_intercept_}, p, 1);
  LassoPath found = solve_lasso(
      data, model,
      {Vector::Constant(p, 2 * total_weight * ratio), alphas, {}, is_positive_, stopping_}, known);
  found.gaps /= 2 * total_weight;
  return found;
}

LassoSearch::Errors LassoSearch::errors(const Vector& ratios, const Matrix& alphas) const {
  const Index n_splits = std::ssize(splits_), n_paths = ratios.size() * n_splits;
  const double n = data_.n_samples(), p = data_.n_features();
  // A path may come to hold a few Gram matrices, or as much as X.
  const double each = (6 * std::min(n, p) + alphas.cols()) * p;
  Index n_threads = threads_for(n_paths * alphas.cols() * (kLeastFitCost + p * std::min(n, p)));
  if (!data_.x.is_sparse() && !fits_in_memory(n_threads * each)) n_threads = 1;
  Matrix means(n_paths, alphas.cols());
  std::vector<char> is_converged(n_paths);
  parallel_stage("paths", n_paths, n_threads, [&](Index task) {
    const Split& split = splits_[task % n_splits];
    // The other rows get no weight, so that X is read where it lies.
    Vector weights = Vector::Zero(weights_.size());
    for (const Index i : split.train) weights[i] += weights_[i];
    const auto moments = blocks_ ? std::optional(blocks_->of(split.train)) : std::nullopt;
    const LassoPath fits =
        path({data_.x, data_.y, weights.transpose()}, weights.sum(), ratios[task / n_splits],
             alphas.row(task / n_splits), moments ? &*moments : nullptr);
    is_converged[task] = !(fits.solution.methods & kUnconverged);

    const Subset test = Subset::of_rows(data_, split.test);
    HeldOut sums(test.data, {0, alphas.cols()}, Metric::squared_error);
    sums.add_blocks(p * alphas.cols(), [&](Index first, Index count, HeldOut& own) {
      own.add(first, sums.scales, prediction_errors(test.data, first, count, fits.solution));
    });
    means.row(task) = sums.scores().transpose();
  });
  return {std::move(means), std::ranges::count(is_converged, 0) == 0};
}

LassoPath LassoSearch::fit(double ratio, double alpha) const {
  return path(data_, weights_.sum(), ratio, Vector::Constant(1, alpha),
              whole_ ? &*whole_ : nullptr);
}

}  // namespace ridgekit

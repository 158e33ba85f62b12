#include "select/dual_form.hpp"

#include "linalg/cholesky.hpp"
#include "linalg/product.hpp"
#include "linalg/triangular.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "select/variance_bands.hpp"
#include "system/solve.hpp"

namespace ridgekit {
namespace {

// A row that the unpenalised part all but fits has lost its image in the dual to rounding.
constexpr double kLeastImageShare = 1e-10;
// The doubles that threads may hold between them when each takes scales of its own.
constexpr double kMostScratch = 3e7;
// Bands take this many targets at a time, a whole number of register tiles.
constexpr Index kStripTargets = 120;
// The rounding of variances in bands, for the promises on float64 and on float32 X.
constexpr double kBandTolerance = 1e-13, kSingleBandTolerance = 1e-8;

std::vector<bool> rows_with_images(const FeatureRows& features, Index n) {
  constexpr Index kStep = 240;
  Vector weights = Vector::Zero(n);
  put_columns(features.sample_weights(), features.samples(), weights);
  std::vector<bool> is_safe(n);
  for (Index first = 0; first < n; first += kStep) {
    const Index count = std::min(kStep, n - first);
    Matrix units = zeros(count, n), images(count, features.n_features);
    units.middleCols(first, count).setIdentity();
    features.reduce(units, images);
    for (Index i = first; i < first + count; ++i)
      is_safe[i] =
          weights[i] > 0 && images.row(i - first).squaredNorm() > kLeastImageShare * weights[i];
  }
  return is_safe;
}

// The rotated targets less what the prior mean predicts, in the dual's coordinates.
Matrix reduced_targets(const DataRows& rows, const FeatureRows& features, const Model& model) {
  const Problems once = problems_for(model, {}, Vector::Ones(1));
  AnchoredTargets anchored(rows, features, once, model.fit_intercept);
  if (once.prior_mean.size()) add_product(-1, anchored.x, once.prior_mean, anchored.y);
  return features.reduce_targets(anchored.y);
}

}  // namespace

double factorise_scaled(Matrix& matrix, double harmless) {
  const Vector scales = matrix.diagonal().cwiseSqrt();
  return cholesky_with_condition(matrix, scales, harmless);
}

std::optional<DualForm> DualForm::of(DualSystem& system, const DataRows& rows, const Grid& grid) {
  const Model& model = grid.model;
  auto& [features, reduced] = system.reduction(true);
  // Without a shift the shortest fit is Euclidean, which this form gives only for the identity.
  if (!reduced || prior_mean_swamps(rows.data(), model.prior_mean) ||
      (!model.feature_prior.is_identity() && grid.shifts[0] == 0))
    return {};
  std::vector<Inverse> inverses = reduced->inverses(grid.shifts);
  if (std::ranges::any_of(inverses, [](const Inverse& one) { return one.null.rows() > 0; }))
    return {};
  Expansion expansion(grid, std::move(inverses), reduced_targets(rows, features, model));
  Expansion::Along by_sample;
  for (Inverse& inverse : expansion.inverses)
    by_sample.push_back(features.expand(std::exchange(inverse.root, {}).transpose()));
  DualForm form(std::move(expansion), std::move(by_sample),
                rows_with_images(features, rows.n_rows));
  form.is_single_ = rows.data().x.type == ScalarType::float32;
  return form;
}

Expansion::Along DualForm::along(std::span<const Index> rows) const {
  Expansion::Along found;
  for (const Matrix& all : by_sample_) found.push_back(take_rows(all, rows));
  return found;
}

std::optional<Matrix> DualForm::errors_at(const Expansion::Along& along, Index scale) const {
  const Grid& grid = expansion_.grid;
  Matrix errors = zeros(along[0].rows(), grid.n_targets());
  // With many targets, the operator that gives their errors has fewer columns to solve for.
  const bool solves_operator = grid.groups.size() == 1 && errors.cols() > along[0].cols();
  if (!solves_operator) expansion_.add_fit(1, along, {scale, 1}, errors);
  for (const Indices& group : grid.groups) {
    const Index place = grid.place(scale, group[0]);
    Matrix block = expansion_.products(along, place);
    if (!(factorise_scaled(block, kVarianceLimit) <= kVarianceLimit)) return {};
    Matrix columns =
        solves_operator ? expansion_.shrunk(along, place) : take_columns(errors, group);
    solve_factored(block, columns);
    if (solves_operator)
      add_product(1, columns, expansion_.seen(place), errors);
    else
      put_columns(columns, group, errors);
  }
  grid.rotate_back(errors);
  return errors;
}

bool DualForm::leave_out_in_bands(const Expansion::Along& along, const Indices& places,
                                  HeldOut& sums) const {
  const Grid& grid = expansion_.grid;
  const Range scales = sums.scales;
  const Index m = along[0].rows(), side = along[0].cols(), k = grid.n_targets();
  if (along.size() > 1 || grid.groups.size() > 1 || grid.model.rotation.back.size() ||
      joins_targets(sums.metric) || k < std::max(m, 2 * kStripTargets))
    return false;
  Indices shifts(scales.count);
  for (Index s = 0; s < scales.count; ++s) shifts[s] = grid.place(scales.first + s, 0);
  const VarianceBands bands(transpose_of(take_columns(expansion_.inverses[0].variances, shifts)),
                            is_single_ ? kSingleBandTolerance : kBandTolerance);
  const double cost = bands.cost() + scales.count * m;
  if (cost > scales.count * side || !fits_in_memory(2 * cost * m)) return false;

  std::vector<Matrix> inverses(scales.count);
  parallel_for(scales.count, threads_for(double(scales.count) * m * m * side), [&](Index s) {
    Matrix block = expansion_.products(along, shifts[s]);
    if (!(factorise_scaled(block, kVarianceLimit) <= kVarianceLimit)) return;
    const Matrix root = inverse_transposed(block);
    inverses[s] = product(root.transpose(), root);
  });
  if (std::ranges::any_of(inverses, [](const Matrix& one) { return one.size() == 0; }))
    return false;
  const std::vector<Matrix> spread = bands.spread(along[0]);
  parallel_for(ceil_div(k, kStripTargets), threads_for(cost * m * k), [&](Index strip) {
    check_interrupt();
    const Range targets{strip * kStripTargets, std::min(kStripTargets, k - strip * kStripTargets)};
    const Matrix fits =
        bands.fits(spread, expansion_.seen(0).middleCols(targets.first, targets.count));
    for (Index s = 0; s < scales.count; ++s) {
      const Matrix errors = product(inverses[s], Matrix::Map(&fits(s, 0), m, targets.count));
      for_each_run(places, [&](Index position, Range run) {
        sums.add_targets(run.first, scales.first + s, targets,
                         errors.middleRows(position, run.count));
      });
    }
  });
  return true;
}

Indices DualForm::leave_out(const Indices& rows, const Indices& places, HeldOut& sums) const {
  const Range scales = sums.scales;
  const Expansion::Along chosen = along(rows);
  if (leave_out_in_bands(chosen, places, sums)) return {};
  const double m = rows.size(), side = chosen[0].cols(), k = expansion_.grid.n_targets();
  Index n_threads = threads_for(scales.count * m * side * (m + k));
  // Otherwise the products of each scale use the threads.
  if (2 * n_threads > scales.count || n_threads * m * (m + side + k) > kMostScratch) n_threads = 1;
  Indices failed(scales.count, -1);
  parallel_for(scales.count, n_threads, [&](Index s) {
    check_interrupt();
    const auto errors = errors_at(chosen, scales.first + s);
    if (!errors) return void(failed[s] = scales.first + s);
    for_each_run(places, [&](Index position, Range run) {
      sums.add(run.first, {scales.first + s, 1}, errors->middleRows(position, run.count));
    });
  });
  std::erase(failed, -1);
  return failed;
}

}  // namespace ridgekit

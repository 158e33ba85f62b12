#include "select/dual_form.hpp"

#include "factor/spectral_factor.hpp"
#include "linalg/cholesky.hpp"
#include "linalg/product.hpp"
#include "linalg/triangular.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "select/many_errors.hpp"
#include "select/validator.hpp"
#include "system/graded_rows.hpp"
#include "system/many_targets.hpp"
#include "system/solve.hpp"

namespace ridgekit {
namespace {

// A row that the unpenalised part all but fits has lost its image in the dual to rounding.
constexpr double kLeastImageShare = 1e-10;
// So has one whose entry of the inverse is this far below the median, as with one huge value.
constexpr double kLeastFormShare = 1e-13;
// The doubles that threads may hold between them when each takes scales of its own.
constexpr double kMostScratch = 3e7;
// The condition up to which the dual's eigenvectors give held-out errors to nine digits.
constexpr double kDeflatedLimit = 1e7;
// Past this amplification without a prior, the training sets may be far better conditioned.
constexpr double kUnpenalisedLimit = 1e9;
// With more rows than features, the errors lose the square of epsilon times the amplification.
constexpr double kSurplusLimit = 1e12;
// The condition up to which the square of a block keeps the promise for float32 X with ease.
constexpr double kSingleSquaredLimit = 1e8;
// From this many shifts, eigenvectors cost less than a careful factor for each.
constexpr Index kLeastDeflatedShifts = 3;
// The rows or targets that are reduced or expanded at a time, so that their copies stay in cache.
constexpr Index kReducedStrip = 48, kSeenStrip = 120;
// The bands of a row hold about this many terms for each eigenvalue, at most.
constexpr double kMostBandTerms = 10;

void for_each_reduced_strip(Index size, Index length, FunctionRef<void(Range)> visit) {
  parallel_blocks(size, kReducedStrip, threads_for(32.0 * size * length),
                  [&](Index first, Index count) { visit({first, count}); });
}

std::vector<bool> rows_with_images(const FeatureRows& features, Index n) {
  Vector weights = Vector::Zero(n), squares(n);
  put_columns(features.sample_weights(), features.samples(), weights);
  for_each_reduced_strip(n, n, [&](Range rows) {
    Matrix units = zeros(rows.count, n), images(rows.count, features.n_features);
    units.middleCols(rows.first, rows.count).setIdentity();
    features.reduce(units, images);
    squares.segment(rows.first, rows.count) = images.rowwise().squaredNorm();
  });
  std::vector<bool> is_safe(n);
  for (Index i = 0; i < n; ++i)
    is_safe[i] = weights[i] > 0 && squares[i] > kLeastImageShare * weights[i];
  return is_safe;
}

// `forms` is the inverse's diagonal. A weight, large or small, explains a small one at no loss.
void mark_swamped_rows(const FeatureRows& features, const Vector& forms,
                       std::vector<bool>& is_safe) {
  const auto is_small = [](const Vector& values) -> Eigen::Array<bool, 1, Eigen::Dynamic> {
    Vector sorted = values;
    const auto median = sorted.begin() + sorted.size() / 2;
    std::nth_element(sorted.begin(), median, sorted.end());
    return values.array() < kLeastFormShare * *median;
  };
  const Vector own = take_columns(forms, features.samples());
  const auto plain = is_small(own),
             weighted = is_small(own.cwiseQuotient(features.sample_weights()));
  for (Index i = 0; i < own.size(); ++i)
    if (plain[i] && weighted[i]) is_safe[features.samples()[i]] = false;
}

// Each root times the rotated targets less what the prior mean predicts, in the dual's coordinates.
std::vector<Matrix> seen_targets(const DataRows& rows, const FeatureRows& features,
                                 const Model& model, const std::vector<Inverse>& inverses) {
  std::vector<Matrix> seen;
  for (const Inverse& inverse : inverses)
    seen.push_back(zeros(inverse.root.rows(), rows.n_targets));
  const auto add = [&](const DataRows& some, const Indices& targets, Index first) {
    const Problems once = problems_for(model, targets, Vector::Ones(1));
    AnchoredTargets anchored(some, features, once, model.fit_intercept);
    if (once.prior_mean.size()) add_product(-1, anchored.x, once.prior_mean, anchored.y);
    const Matrix reduced = features.reduce_targets(anchored.y);
    for (size_t f = 0; f < seen.size(); ++f)
      add_product(1, inverses[f].root, reduced, seen[f].middleCols(first, reduced.cols()));
  };
  const Index n_strips = ceil_div(rows.n_targets, kSeenStrip),
              n_threads = threads_for(double(inverses[0].root.size()) * rows.n_targets);
  if (n_strips < 2 * n_threads || !model.has_separate_targets() || model.prior_mean.size() ||
      rows.data().omit_nan) {
    add(rows, {}, 0);
    return seen;
  }
  parallel_for(n_strips, n_threads, [&](Index strip) {
    const Index first = strip * kSeenStrip, count = std::min(kSeenStrip, rows.n_targets - first);
    add(DataRows(with_targets(rows.data(), first, count)), places_from(first, count), first);
  });
  return seen;
}

// With more rows than features, the dual's matrix has eigenvalues that are known to be zero. Once
// they are set to it, a small shift costs no digits. Empty if that is not needed, or not enough.
std::vector<Inverse> deflated_inverse(ReducedDual& dual, const Vector& shifts) {
  const Moments& moments = dual.summary().moments();
  const Index side = moments.n_features, nullity = side - moments.n_samples;
  if (nullity <= 0 || shifts.size() < kLeastDeflatedShifts || shifts[0] == 0) return {};
  double squares = 0;
  for (Index i = 0; i < side; ++i)
    squares += 2 * moments.gram().row(i).tail(side - i).squaredNorm();
  if (std::sqrt(squares) <= kDeflatedLimit * shifts[0]) return {};
  const Factor* const factor = dual.ladder().shared(moments.gram().diagonal().mean());
  if (!factor) return {};
  auto [root, data, prior, unused, data_error, prior_error] =
      static_cast<const SpectralFactor&>(*factor).spectrum();
  Indices order = index_range(side);
  const Vector eigenvalues = data.cwiseQuotient(prior);
  std::ranges::sort(order, {}, [&](Index j) { return eigenvalues[j]; });
  Vector errors = Vector::Constant(side, data_error);
  for (const Index j : std::span(order).first(nullity)) data[j] = errors[j] = 0;
  Matrix variances(side, shifts.size());
  for (Index s = 0; s < shifts.size(); ++s) {
    const Vector totals = data + shifts[s] * prior;
    if (!(errors.array() + shifts[s] * prior_error <= kEpsilon * kDeflatedLimit * totals.array())
             .all())
      return {};
    variances.col(s) = totals.cwiseInverse();
  }
  // The null directions have no share in the coefficients, but their rounding would.
  std::vector<Inverse> found;
  found.push_back(
      {index_range(shifts.size()), std::move(root), std::move(variances), {}, {}, {}, kInfinity});
  return found;
}

// Empty if they would not keep the digits of held-out errors.
std::vector<Inverse> sound_inverses(const FeatureRows& features, ReducedDual& dual,
                                    const Vector& shifts) {
  if (!dual.is_negligible(shifts[0]))
    if (auto deflated = deflated_inverse(dual, shifts); !deflated.empty()) return deflated;
  const bool has_surplus_rows = features.n_features > features.n_rows;
  const auto is_spent = [&](const Inverse& one) {
    return one.null.rows() > 0 || (has_surplus_rows && one.amplification > kSurplusLimit) ||
           (shifts[one.columns[0]] == 0 && one.amplification > kUnpenalisedLimit);
  };
  std::vector<Inverse> inverses = dual.inverses(shifts);
  if (std::ranges::any_of(inverses, is_spent)) return {};
  regrade(features, dual, shifts, inverses);
  if (std::ranges::any_of(inverses, is_spent)) return {};
  return inverses;
}

// The inverse of a block, from its upper part. Empty if that would lose digits.
Matrix inverse_gain(Matrix block) {
  if (!(factorise_scaled(block, kVarianceLimit) <= kVarianceLimit)) return {};
  const Matrix root = inverse_transposed(block);
  block.setZero();
  add_product(1, root.transpose(), root, block, Part::upper);
  mirror_upper(block);
  return block;
}

// A lower triangular L with |L z|^2 = e' W e for the errors e = block^-1 z, which takes half the
// work to apply. It squares the block's condition, and is empty where that passes the limit.
Matrix triangular_gain(Matrix block, const Vector& weights, double limit) {
  mirror_upper(block);
  const double unit = block.diagonal().maxCoeff();
  block *= (weights.cwiseSqrt() * unit).cwiseInverse().asDiagonal();
  Matrix squared = zeros(block.rows(), block.rows());
  add_product(1, block, block.transpose(), squared, Part::upper);
  if (!(factorise_scaled(squared, limit) <= limit)) return {};
  Matrix gain = inverse_transposed(squared);
  gain /= unit;
  return gain;
}

bool refits_in_basis(const DataRows& rows, const FeatureRows& features, const Model& model) {
  return suits_many_targets(rows, features, problems_for(model, {}, Vector::Ones(1)));
}

}  // namespace

double factorise_scaled(Matrix& matrix, double harmless) {
  const Vector scales = matrix.diagonal().cwiseSqrt();
  return cholesky_with_condition(matrix, scales, harmless);
}

std::optional<DualForm> DualForm::of(DualSystem& system, const DataRows& rows, const Grid& grid,
                                     SharedDual* shared) {
  const Model& model = grid.model;
  auto& [features, reduced] = system.reduction(true);
  // Without a shift the shortest fit is Euclidean, which this form gives only for the identity.
  if (!reduced || prior_mean_swamps(rows.data(), model.prior_mean) ||
      (!model.feature_prior.is_identity() && grid.shifts[0] == 0))
    return {};
  if (shared && !shared->inverses)
    shared->inverses = sound_inverses(features, *reduced, grid.shifts);
  std::vector<Inverse> inverses =
      shared ? *shared->inverses : sound_inverses(features, *reduced, grid.shifts);
  if (inverses.empty()) return {};
  std::vector<Matrix> seen = seen_targets(rows, features, model, inverses);
  Expansion expansion = Expansion::of_seen(grid, std::move(inverses), std::move(seen));
  Expansion::Along by_sample;
  for (Inverse& inverse : expansion.inverses) {
    by_sample.push_back(features.expand(inverse.root.transpose()));
    if (!refits_in_basis(rows, features, model)) inverse.root = {};
  }
  std::vector<bool> is_safe = rows_with_images(features, rows.n_rows);
  if (const Index least = expansion.inverse_at(0);
      expansion.inverses[least].amplification > kVarianceLimit)
    mark_swamped_rows(
        features,
        product(expansion.variances({0}), Matrix(by_sample[least].cwiseAbs2()).transpose()),
        is_safe);
  return DualForm(std::move(expansion), std::move(by_sample), std::move(is_safe));
}

std::optional<Solution> DualForm::refit(DualSystem& system, const DataRows& rows,
                                        const Model& model) const {
  auto& [features, reduced] = system.reduction(true);
  const Vector &shifts = model.rotation.shifts, &known = expansion_.grid.shifts;
  if (!refits_in_basis(rows, features, model) || reduced->is_negligible(shifts.minCoeff()))
    return {};
  Indices places;
  for (const double shift : shifts) {
    places.push_back(std::find(known.begin(), known.end(), shift) - known.begin());
    if (places.back() == known.size() ||
        expansion_.inverse_at(places.back()) != expansion_.inverse_at(places[0]))
      return {};
  }
  const Inverse& inverse = expansion_.inverses[expansion_.inverse_at(places[0])];
  if (inverse.root.size() == 0 || !(inverse.amplification <= unrefined_limit(rows))) return {};
  const auto amounts = [&](Index first, Index count) -> Matrix {
    const Indices own(places.begin() + first, places.begin() + first + count);
    return transpose_of(expansion_.variances(own))
        .cwiseProduct(expansion_.seen(places[0]).middleCols(first, count));
  };
  return require_finite(fit_many_targets(
      rows, features, model.fit_intercept,
      {amounts, [&](Matrix columns) { return product(inverse.root.transpose(), columns); },
       [&](Matrix own) { return product(own, inverse.root.transpose()); }}));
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

bool DualForm::leave_many_out(const Expansion::Along& along, const Indices& places,
                              HeldOut& sums) const {
  const Grid& grid = expansion_.grid;
  const Range scales = sums.scales;
  const Index m = along[0].rows(), side = along[0].cols();
  if (!suits_many_errors(expansion_, sums) || 2 * grid.n_targets() < m ||
      !fits_in_memory(m * (3.0 * scales.count * m + kMostBandTerms * side)))
    return false;
  Vector weights = Vector::Ones(m);
  for (Index i = 0; i < m && !sums.rows.weights.empty(); ++i)
    weights[i] = sums.rows.weights(places[i], 0);
  std::vector<Matrix> blocks(scales.count);
  HeldOutRule rule{along, places, {}, {}, blocks, sums.takes_squares()};
  const auto find_gains = [&](FunctionRef<Matrix(Index)> gain) {
    parallel_for(scales.count, threads_for(double(scales.count) * m * m * side),
                 [&](Index s) { rule.block_gains[s] = gain(s); });
    return std::ranges::all_of(rule.block_gains, &Matrix::size);
  };
  const auto block = [&](Index s) -> const Matrix& {
    if (blocks[s].size() == 0)
      blocks[s] = expansion_.products(along, grid.place(scales.first + s, 0));
    return blocks[s];
  };
  const double limit = grid.precision == Precision::float32 ? kSingleSquaredLimit : kVarianceLimit;
  rule.is_triangular = rule.is_triangular && find_gains([&](Index s) {
                         return triangular_gain(block(s), weights, limit);
                       });
  if (!rule.is_triangular && !find_gains([&](Index s) { return inverse_gain(block(s)); }))
    return false;
  blocks.clear();
  add_many_errors(expansion_, rule, scales, sums);
  return true;
}

Indices DualForm::leave_out(const Indices& rows, const Indices& places, HeldOut& sums) const {
  const Range scales = sums.scales;
  const Expansion::Along chosen = along(rows);
  if (leave_many_out(chosen, places, sums)) return {};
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

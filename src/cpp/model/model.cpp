#include "model/model.hpp"

#include "linalg/cholesky.hpp"
#include "linalg/jacobi.hpp"
#include "linalg/product.hpp"
#include "linalg/triangular.hpp"
#include "model/penalty.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"

namespace ridgekit {
namespace {

// Up to this condition, mixing the rows of a root leaves the least of them twelve digits.
constexpr double kMostMixedCondition = 1e4;
// Shifts within these leave room in float64 for the sums that they are added to.
constexpr double kLeastShift = 1e-290, kGreatestShift = 1e290;

// Shifts that differ only by rounding share a factorisation.
void merge_equal_shifts(Vector& shifts) {
  if ((shifts.array() == shifts[0]).all()) return;
  Indices order = index_range(shifts.size());
  std::ranges::sort(order, {}, [&](Index j) { return shifts[j]; });
  for (size_t i = 1; i < order.size(); ++i)
    if (shifts[order[i]] <= shifts[order[i - 1]] * (1 + 16 * kEpsilon))
      shifts[order[i]] = shifts[order[i - 1]];
}

// An argument that was left out costs a small fit nothing, not even its name as a string.
Semidefinite read_semidefinite(const ArrayView& values, Index size, const char* name,
                               Semidefinite::Need need = Semidefinite::Need::semidefinite) {
  return values.empty() ? Semidefinite(size) : Semidefinite(values, size, name, need);
}

}  // namespace

Vector read_alphas(const ArrayView& view, const char* name) {
  Vector alphas(view.cols);
  view.copy_to(alphas.data(), view.cols);
  for (Index i = 0; i < alphas.size(); ++i)
    if (!(alphas[i] >= 0 && alphas[i] < kInfinity))
      throw bad_value(name, alphas[i], kNoIndex, alphas.size() > 1 ? i : kNoIndex,
                      "it must be finite and not negative");
  return alphas;
}

NoiseRoot::NoiseRoot(const Semidefinite& noise, bool is_covariance)
    : root(noise.root()), inverse(inverse_transposed(root)) {
  if (is_covariance) std::swap(root, inverse);
  inverse.transposeInPlace();
}

Rotation diagonalise(const NoiseRoot& noise, const Semidefinite& target_prior) {
  const Index k = target_prior.size(), rank = target_prior.rank();
  require_memory(8.0 * k * k, "rotating the targets",
                 "use diagonal noise and prior_target_precision");
  Matrix directions(k, k);
  auto penalised = directions.topRows(rank);
  penalised = product(target_prior.root(), noise.inverse);
  nearly_orthogonalise_rows(penalised, k, kMostMixedCondition);
  orthogonalise_rows(penalised, k);
  Vector shifts = Vector::Zero(k);
  shifts.head(rank) = penalised.rowwise().squaredNorm();
  if (rank > 0 &&
      !(shifts.head(rank).array() > kLeastShift && shifts.head(rank).array() < kGreatestShift)
           .all())
    throw out_of_range("alpha times prior_target_precision over the noise precision",
                       "too extreme");
  penalised.rowwise().normalize();
  if (rank < k) {
    // The root of a projector has orthonormal rows.
    Matrix projector = Matrix::Identity(k, k);
    add_product(-1, penalised.transpose(), penalised, projector);
    directions.bottomRows(k - rank) = pivoted_cholesky(projector, 0.5 / k);
  }
  merge_equal_shifts(shifts);
  return {product(noise.root.transpose(), directions.transpose()),
          product(directions, noise.inverse.transpose()), shifts};
}

Model::Model(const ModelArguments& arguments, Index p, Index k)
    : noise(
          read_semidefinite(arguments.noise, k,
                            arguments.noise_is_covariance ? "noise_covariance" : "noise_precision",
                            Semidefinite::Need::definite)),
      feature_prior(read_semidefinite(arguments.prior_precision, p, "prior_precision")),
      target_prior(
          read_semidefinite(arguments.prior_target_precision, k, "prior_target_precision")),
      noise_is_covariance(arguments.noise_is_covariance),
      fit_intercept(arguments.fit_intercept) {
  if (!arguments.prior_mean.empty()) {
    prior_mean = arguments.prior_mean.to_matrix();
    if (const auto bad = find_entry(prior_mean, [](double value) { return !std::isfinite(value); }))
      throw bad_value("prior_mean", bad->value, bad->row, k > 1 ? bad->col : kNoIndex,
                      "it must be finite");
  }
  Vector alpha = read_alphas(arguments.alpha, "alpha");
  if (alpha.size() < k) alpha.setConstant(k, double{alpha[0]});
  const bool noise_cancels =
      !has_separate_targets() &&
      ((alpha.array() == 0).all() ||
       (!noise_is_covariance && noise == target_prior && (alpha.array() == alpha[0]).all()));
  target_prior = target_prior.scaled(alpha);
  rotation.shifts = std::move(alpha);
  if (!noise_cancels) find_rotation();
}

void Model::find_rotation() {
  const Index k = noise.size();
  if (!has_separate_targets()) {
    rotation = diagonalise(NoiseRoot(noise, noise_is_covariance), target_prior);
    return;
  }
  for (Index t = 0; t < k; ++t)
    rotation.shifts[t] = noise_is_covariance ? target_prior.diagonal(t) * noise.diagonal(t)
                                             : target_prior.diagonal(t) / noise.diagonal(t);
  if (k > 1) merge_equal_shifts(rotation.shifts);
}

Model Model::pick(const Indices& targets) const {
  Model part = *this;
  if (std::ssize(targets) == noise.size()) return part;
  if (noise.is_diagonal() || noise_is_covariance) {
    part.noise = noise.pick(targets);
  } else {
    part.noise = Semidefinite(take_columns(take_rows(noise_covariance(), targets), targets),
                              std::ssize(targets), "noise_precision", Semidefinite::Need::definite);
    part.noise_is_covariance = true;
  }
  part.target_prior = target_prior.pick(targets);
  if (prior_mean.size()) part.prior_mean = take_columns(prior_mean, targets);
  part.rotation = {{}, {}, take_columns(rotation.shifts, targets)};
  if (!has_separate_targets()) part.find_rotation();
  return part;
}

Matrix Model::noise_covariance() const {
  if (noise_is_covariance) return noise.dense();
  const Matrix root = NoiseRoot(noise, false).inverse;
  return product(root, root.transpose());
}

Vector Model::noise_variances() const {
  if (!noise.is_diagonal() && !noise_is_covariance)
    return NoiseRoot(noise, false).inverse.rowwise().squaredNorm();
  Vector variances(noise.size());
  for (Index t = 0; t < noise.size(); ++t)
    variances[t] = noise_is_covariance ? noise.diagonal(t) : 1 / noise.diagonal(t);
  return variances;
}

Vector Model::prior_terms(ConstMatrixRef coef) const {
  if (feature_prior.is_diagonal() && target_prior.is_diagonal()) {
    const Vector ties =
        Vector::NullaryExpr(coef.cols(), [&](Index t) { return target_prior.diagonal(t); });
    Vector terms = Vector::Zero(coef.cols()), deviation;
    for (Index j = 0; j < coef.rows(); ++j) {
      deviation = coef.row(j);
      if (prior_mean.size()) deviation -= prior_mean.row(j);
      terms += (feature_prior.diagonal(j) * deviation).cwiseProduct(ties.cwiseProduct(deviation));
    }
    return terms;
  }
  Matrix deviation = coef;
  if (prior_mean.size()) deviation -= prior_mean;
  const Matrix tied = transpose_of(Penalty(target_prior).times(transpose_of(deviation)));
  return column_sums(Penalty(feature_prior).times(deviation).cwiseProduct(tied));
}

}  // namespace ridgekit

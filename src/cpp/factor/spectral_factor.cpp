#include "factor/spectral_factor.hpp"

#include "factor/cholesky_factor.hpp"
#include "linalg/product.hpp"
#include "linalg/qr.hpp"
#include "linalg/triangular.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {

namespace {

// The diagonal form serves while the columns' squares, or its condition at the anchor, are within
// these factors of what scaling the columns would give.
constexpr double kMostScaleSpread = 100, kMostConditionLoss = 10;

}  // namespace

std::unique_ptr<SpectralFactor> SpectralFactor::of(const Moments& moments, const Penalty& penalty,
                                                   double anchor, double limit) {
  const Index p = moments.n_features;
  require_memory(4.0 * p * p, "the tridiagonal form", "use fewer features or distinct alphas");
  Vector inverse_scales(p);
  for (Index j = 0; j < p; ++j) inverse_scales[j] = 1 / std::sqrt(penalty.diagonal(j));
  const Vector scaled_squares =
      moments.summed_squares.head(p).cwiseProduct(inverse_scales.cwiseAbs2());
  const bool can_scale = penalty.is_diagonal() &&
                         (scaled_squares.array() < kGreatestSquare).all() &&
                         scaled_squares.maxCoeff() > kLeastSquare;
  if (!can_scale ||
      scaled_squares.maxCoeff() >= kMostScaleSpread * (scaled_squares.minCoeff() + anchor)) {
    auto factor = CholeskyFactor::of(moments, penalty, anchor, limit);
    if (!factor) return {};
    const double condition = factor->condition(anchor);
    if (!can_scale || !(scaled_squares.sum() < kMostConditionLoss * condition * anchor))
      return anchored(std::move(factor->r), condition, penalty, anchor);
  }
  // Reflections square the entries, so these must be near 1.
  const double scale = scaled_squares.maxCoeff();
  const Vector factors = inverse_scales / std::sqrt(scale);
  Matrix reduced = uninitialised(p, p);
  parallel_ranges(p, 8, threads_for(8.0 * p * p), [&](Index, Index begin, Index end) {
    for (Index i = begin; i < end; ++i)
      reduced.row(i).tail(p - i) =
          factors[i] * moments.gram().row(i).cwiseProduct(factors).tail(p - i);
  });
  auto spectral = std::make_unique<SpectralFactor>(std::move(reduced));
  spectral->inverse_scales_ = inverse_scales;
  spectral->scale_ = scale;
  return spectral;
}

std::unique_ptr<SpectralFactor> SpectralFactor::anchored(Matrix r, double amplification,
                                                         const Penalty& penalty, double anchor) {
  Matrix root = transpose_of(penalty.root());
  solve_upper_transposed(r, root);
  Matrix reduced = zeros(r.rows(), r.rows());
  add_product(anchor, root, root.transpose(), reduced, Part::upper);
  auto spectral = std::make_unique<SpectralFactor>(std::move(reduced));
  spectral->anchor_factor_ = std::move(r);
  spectral->anchor_condition_ = amplification;
  spectral->has_diagonal_penalty_ = penalty.is_diagonal();
  spectral->scale_ = anchor;
  return spectral;
}

double SpectralFactor::condition(double shift) const {
  const double least = form_.least_eigenvalue(), greatest = form_.greatest_eigenvalue();
  const double ratio = shift / scale_;
  const bool is_anchored = anchor_factor_.size() > 0;
  const double top =
      is_anchored ? 1 + std::abs(ratio - 1) * greatest : std::max(greatest, 1.0) + ratio;
  const double bottom =
      is_anchored ? 1 + (ratio - 1) * (ratio > 1 ? least : greatest) : least + ratio;
  // More of a diagonal penalty only damps the anchor's rounding, to which that of T is added.
  if (is_anchored && ratio > 1 && has_diagonal_penalty_) return anchor_condition_ + 2 * (top - 1);
  return bottom > 0 ? anchor_condition_ * top / std::min(bottom, is_anchored ? 1 : bottom)
                    : kInfinity;
}

void SpectralFactor::solve(const Vector& shifts, MatrixRef columns) const {
  const Vector ones = Vector::Ones(shifts.size());
  if (anchor_factor_.size()) {
    solve_upper_transposed(anchor_factor_, columns);
    form_.solve(ones, shifts / scale_ - ones, columns);
    solve_upper(anchor_factor_, columns);
  } else {
    columns = inverse_scales_.asDiagonal() * columns;
    form_.solve(shifts, scale_ * ones, columns);
    columns = inverse_scales_.asDiagonal() * columns;
  }
}

SpectralFactor::Spectrum SpectralFactor::spectrum_from(const Eigensystem& system) const {
  const Vector values = system.values.cwiseMax(0), ones = Vector::Ones(values.size());
  if (anchor_factor_.size() == 0)
    return {transpose_of(system.vectors),
            scale_ * values,
            ones,
            -2 * inverse_scales_.array().log().sum(),
            kEpsilon * scale_ * std::max(values.maxCoeff(), 1.0),
            0};
  const double error = kEpsilon * anchor_condition_;
  return {transpose_of(system.vectors),
          (ones - values).cwiseMax(0),
          values / scale_,
          log_gram_determinant(anchor_factor_),
          error,
          error / scale_};
}

SpectralFactor::Spectrum SpectralFactor::spectrum() const {
  Eigensystem system = form_.eigensystem();
  if (anchor_factor_.size())
    solve_upper(anchor_factor_, system.vectors);
  else
    system.vectors = inverse_scales_.asDiagonal() * system.vectors;
  return spectrum_from(system);
}

SpectralFactor::Spectrum SpectralFactor::spectrum(Matrix columns) const {
  if (anchor_factor_.size())
    solve_upper_transposed(anchor_factor_, columns);
  else
    columns = inverse_scales_.asDiagonal() * columns;
  return spectrum_from(form_.eigensystem(std::move(columns)));
}

Inverse SpectralFactor::inverse(const Penalty&, const Vector& shifts) const {
  Spectrum found = spectrum();
  const Index p = found.root.rows(), m = shifts.size();
  Inverse inverse{{}, std::move(found.root), Matrix(p, m), Matrix(0, p), Vector(m), Vector(m), 0};
  for (Index c = 0; c < m; ++c) {
    const Vector prior = shifts[c] * found.prior, total = found.data + prior;
    inverse.variances.col(c) = total.cwiseInverse();
    inverse.log_determinant[c] = found.log_determinant + total.array().log().sum();
    inverse.prior_share[c] = prior.cwiseQuotient(total).sum();
    inverse.amplification = std::max(inverse.amplification, condition(shifts[c]));
  }
  return inverse;
}

}  // namespace ridgekit

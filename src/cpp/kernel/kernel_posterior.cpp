#include "kernel/kernel_posterior.hpp"

#include "linalg/product.hpp"
#include "runtime/errors.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

// A variance further below zero than this share of its terms is not rounding.
constexpr double kMostNegativeShare = 1e-6;

constexpr const char* kIndefiniteKernel =
    "return_std needs a positive semi-definite kernel and an alpha above its rounding";

const Vector& checked_shifts(const Model& model) {
  require_estimable_noise(model, false);
  require_proper_prior(model);
  return model.rotation.shifts;
}

}  // namespace

void require_proper_prior(const Model& model) {
  if (!model.has_proper_prior())
    throw BadInput(std::string("return_std would be infinite: ") + kImproperPrior);
}

KernelPosterior::KernelPosterior(const Data& data, const Model& model)
    : system_(data, model.fit_intercept, checked_shifts(model), Need::variances),
      of_ones_(data.n_samples(), data.n_targets()),
      totals_(data.n_targets()),
      noise_(1, data.n_targets()) {
  const Vector counted = (system_.roots.array() > 0).cast<double>();
  system_.climb([&](const Factor& factor, const Indices& part, const Vector& shifts) {
    if (inverse_spectrum(factor, shifts).minCoeff() <= 0) throw BadInput(kIndefiniteKernel);
    const auto solved = system_.solve(factor, shifts, take_columns(system_.targets, part));
    if (model.fit_intercept) {
      put_columns(solved.of_ones, part, of_ones_);
      put_columns(solved.totals, part, totals_);
    }
    if (model.has_noise()) return;
    // The weighted residuals are shift C y.
    put_columns(column_sums(solved.of_targets.cwiseAbs2()).cwiseProduct(shifts.cwiseAbs2()), part,
                noise_.rss);
    // In the dual, a fit without a prior would use up every row.
    Inverse shares{};
    shares.columns = part;
    shares.prior_share =
        product(counted, system_.slack(factor, shifts, solved)).cwiseProduct(shifts);
    noise_.count_dof(shares, system_.n_samples, system_.n_samples);
  });
  noise_.set_noise(model);
  noise_.require_variances();
}

Matrix KernelPosterior::deviations(const ArrayView& cross, const Vector& self_values,
                                   bool include_noise) {
  Matrix variances(cross.rows, totals_.size());
  system_.climb([&](const Factor& factor, const Indices& part, const Vector& shifts) {
    for (Index first = 0; first < cross.rows; first += kNewRows) {
      check_interrupt();
      const Index count = std::min(kNewRows, cross.rows - first);
      Matrix columns = system_.roots.asDiagonal() * transpose_of(cross.middle_rows(first, count));
      Matrix terms = self_values.segment(first, count).transpose().replicate(1, shifts.size());
      if (system_.has_intercept) {
        const Matrix explained = product(columns.transpose(), take_columns(of_ones_, part));
        terms += (1 - explained.array()).square().matrix() *
                 Vector(take_columns(totals_, part)).cwiseInverse().asDiagonal();
      }
      const Matrix left = terms - factor.quadratic_forms(shifts, std::move(columns));
      if ((left.array() < -kMostNegativeShare * terms.array().abs()).any())
        throw BadInput(kIndefiniteKernel);
      put_columns(left.cwiseMax(0) * shifts.cwiseInverse().asDiagonal(), part,
                  variances.middleRows(first, count));
    }
  });
  Matrix found = noise_.covariance.deviations(std::move(variances));
  if (include_noise) found = (found.cwiseAbs2().rowwise() + noise_.noise_variance).cwiseSqrt();
  return found;
}

}  // namespace ridgekit

#include "inference/evidence.hpp"

#include "factor/spectral_factor.hpp"
#include "inference/profile.hpp"
#include "inference/wide.hpp"
#include "linalg/cholesky.hpp"
#include "linalg/jacobi.hpp"
#include "linalg/product.hpp"
#include "linalg/qr.hpp"
#include "linalg/triangular.hpp"
#include "runtime/errors.hpp"
#include "runtime/parallel.hpp"
#include "system/residuals.hpp"
#include "system/solve.hpp"

namespace ridgekit {
namespace {

using Spectrum = SpectralFactor::Spectrum;

// The relative errors that the Gram matrix may leave in the eigenvalues and in S: anywhere, so that
// the search passes no higher peak, and at the peak, which gives the answer.
constexpr double kSearchTolerance = kEpsilon * kRefinementLimit;
constexpr double kPeakTolerance = kEpsilon * kVarianceLimit;

// The problem in the primal or in the dual, as the search sees it.
struct SearchForm {
  Summary& summary;
  const Semidefinite& penalty;
  const Matrix& prior_mean;  // in the primal
  Matrix dual_targets;       // in the dual, less what the prior mean predicts
  const Moments& targets;    // any moments that have the targets
  double threshold;          // of the rank rule

  bool is_dual() const { return dual_targets.size() > 0; }
  Profile profile(SpectralTargets found) const {
    return {std::move(found), targets.n_samples - targets.is_centred,
            targets.raw_squares.segment(targets.n_features, targets.n_targets).cwiseSqrt(),
            threshold};
  }
};

// By Jacobi sweeps on the QR factor, which keep small singular values.
SpectralTargets targets_by_qr(const SearchForm& form) {
  const Index p = form.penalty.size(), k = form.targets.n_targets;
  const Matrix& r = form.summary.triangle().r;
  Matrix rows(p, p + k), unexplained = Matrix::Zero(k, k),
                         transposed = transpose_of(r.topLeftCorner(p, p));
  if (form.is_dual()) {
    rows << transposed, form.dual_targets;
  } else {
    solve_upper_transposed(triangle_of(form.penalty.root()), transposed);
    rows << transpose_of(transposed), r.topRightCorner(p, k);
    if (form.prior_mean.size())
      add_product(-1, r.topLeftCorner(p, p), form.prior_mean, rows.rightCols(k));
    unexplained = r.bottomRightCorner(k, k);
  }
  nearly_orthogonalise_rows(rows, p, kInfinity);
  orthogonalise_rows(rows, p);
  return {rows.leftCols(p).rowwise().squaredNorm(), rows.rightCols(k), std::move(unexplained)};
}

// Whether the design annuls every combination of the `faint` directions, by the rank rule. It reads
// the rows, since the Gram matrix cannot tell an exact dependence from a near one.
bool annuls(const SearchForm& form, const Spectrum& spectrum, const Indices& faint) {
  const Moments& moments = form.summary.moments();
  const RowSource& source = *form.summary.source();
  const Index p = moments.n_features, count = std::ssize(faint);
  const Matrix directions = transpose_of(take_rows(spectrum.root, faint));
  Vector squares = Vector::Zero(threads_for_pass(source, 2 * count));
  std::vector<Matrix> minus_gradients(squares.size(), Matrix::Zero(p, count));
  parallel_ranges(source.n_rows, 8, squares.size(), [&](Index part, Index begin, Index end) {
    for_each_centred_block(source, moments, block_rows_for(source.n_columns(), count), begin, end,
                           [&](RowBlock& block, Index) {
                             const Matrix images = product(block.features(), directions);
                             squares[part] += images.squaredNorm();
                             add_product(1, block.features().transpose(), images,
                                         minus_gradients[part]);
                           });
  });
  for (size_t part = 1; part < minus_gradients.size(); ++part)
    minus_gradients[0] += minus_gradients[part];
  // Rounding has mixed in a little of the other directions, whose share does not count.
  Vector mixed_in = product(spectrum.root, minus_gradients[0]).rowwise().squaredNorm().transpose();
  mixed_in.array() /= spectrum.data.array();
  for (const Index i : faint) mixed_in[i] = 0;
  const double left = std::max(squares.sum() - mixed_in.sum(), kSearchTolerance * squares.sum());
  // A column of zeros is dependent on any scale.
  const Vector raw = moments.raw_squares.head(p),
               norms = (raw.array() > 0).select(raw, raw.maxCoeff()).cwiseSqrt();
  const Matrix sizes = triangle_of(Matrix(norms.asDiagonal() * directions));
  return left / count * scaled_inverse_norm(sizes, Vector::Ones(count), 0) <=
         form.threshold * form.threshold;
}

// X'Y, followed by A times any prior mean.
Matrix primal_sides(const SearchForm& form) {
  const Moments& moments = form.summary.moments();
  Matrix sides(moments.n_features, moments.n_targets + form.prior_mean.cols());
  sides.leftCols(moments.n_targets) = moments.cross();
  if (form.prior_mean.size())
    sides.rightCols(moments.n_targets) = gram_times(moments, form.prior_mean);
  return sides;
}

// The spectrum of the Gram matrix, with the targets in it and a bound on what rounding does to S.
class GramSpectrum {
 public:
  GramSpectrum(const SearchForm& form, const SpectralFactor& factor)
      : form_(form),
        factor_(factor),
        spectrum_(factor.spectrum(form.is_dual() ? form.dual_targets : primal_sides(form))) {
    for (Index i = 0; i < spectrum_.data.size(); ++i)
      if (!(kSearchTolerance * spectrum_.data[i] > spectrum_.data_error)) faint_.push_back(i);
  }

  // Empty if rounding could mislead the search.
  std::optional<SpectralTargets> targets() {
    if (!(kSearchTolerance * spectrum_.prior.minCoeff() >= spectrum_.prior_error) ||
        std::ssize(faint_) == spectrum_.data.size() ||
        (!faint_.empty() && !annuls(form_, factor_.spectrum(), faint_)))
      return {};
    Vector eigenvalues = spectrum_.data.cwiseQuotient(spectrum_.prior);
    for (const Index i : faint_) eigenvalues[i] = 0;
    if (!form_.is_dual()) return primal_targets(std::move(eigenvalues));
    const Index k = form_.targets.n_targets;
    return SpectralTargets{std::move(eigenvalues),
                           spectrum_.prior.cwiseSqrt().cwiseInverse().asDiagonal() * spectrum_.root,
                           Matrix::Zero(k, k)};
  }

  bool is_accurate_at(const Profile::Peak& peak) const {
    const Vector total = spectrum_.data + peak.alpha * spectrum_.prior;
    return error_at(peak.alpha) <= kPeakTolerance * total.minCoeff() &&
           (form_.is_dual() || keeps_digits(peak.triangle, peak.alpha, kPeakTolerance));
  }

 private:
  double error_at(double alpha) const {
    return spectrum_.data_error + alpha * spectrum_.prior_error;
  }

  // In the primal, the unexplained products are a difference.
  std::optional<SpectralTargets> primal_targets(Vector eigenvalues) {
    const Moments& moments = form_.summary.moments();
    const Index p = moments.n_features, k = moments.n_targets;
    Vector inverse_roots = spectrum_.data.cwiseSqrt().cwiseInverse();
    for (const Index i : faint_) inverse_roots[i] = 0;
    const Matrix sides = inverse_roots.asDiagonal() * spectrum_.root;
    explained_ = sides.leftCols(k);
    Matrix unexplained = moments.products.bottomRightCorner(k, k);
    add_product(-1, explained_.transpose(), explained_, unexplained, Part::upper);
    if (!cholesky(unexplained)) return {};
    zero_below_diagonal(unexplained);
    terms_ = moments.summed_squares.segment(p, k);
    if (!keeps_digits(unexplained, 0, kSearchTolerance)) return {};
    if (const Matrix& mean = form_.prior_mean; mean.size()) {
      explained_ -= sides.rightCols(k);
      add_product(1, moments.summed_squares.head(p), Matrix(mean.cwiseAbs2()), terms_);
    }
    return SpectralTargets{std::move(eigenvalues), explained_, std::move(unexplained)};
  }

  // S has the rounding of its terms, and the eigenvalues' times the squared coefficients.
  bool keeps_digits(const Matrix& triangle, double alpha, double tolerance) const {
    const Vector total = spectrum_.data + alpha * spectrum_.prior;
    const Vector shares =
        (total.array() > 0)
            .select((error_at(alpha) / total.array()) * (spectrum_.data.array() / total.array()),
                    0);
    const Vector errors = kEpsilon * terms_ + product(shares, Matrix(explained_.cwiseAbs2()));
    return scaled_inverse_norm(triangle, errors.cwiseSqrt(), tolerance) <= tolerance;
  }

  const SearchForm& form_;
  const SpectralFactor& factor_;
  const Spectrum spectrum_;
  Indices faint_;  // the eigenvalues that are lost in rounding
  Matrix explained_;
  Vector terms_;
};

// The geometric mean of the columns' squares over their penalties, which halves their spread.
double central_shift(const SearchForm& form) {
  double sum = 0, count = 0;
  for (Index j = 0; j < form.penalty.size(); ++j) {
    const double squares = form.summary.moments().summed_squares[j];
    if (squares < kLeastSquare) continue;
    sum += std::log(squares) - std::log(form.penalty.diagonal(j));
    ++count;
  }
  return std::exp(sum / std::max(count, 1.0));
}

struct Found {
  double alpha;
  int end;
  Matrix noise_precision;
};

std::optional<Found> search_by_gram(const SearchForm& form) {
  const auto factor = SpectralFactor::of(form.summary.moments(), Penalty(form.penalty),
                                         central_shift(form), kVarianceLimit);
  if (!factor) return {};
  GramSpectrum gram(form, *factor);
  std::optional<SpectralTargets> targets = gram.targets();
  if (!targets) return {};
  const Profile profile = form.profile(std::move(*targets));
  const Profile::Peak peak = profile.highest_peak();
  if (!gram.is_accurate_at(peak)) return {};
  return Found{peak.alpha, peak.end, profile.noise_precision(peak)};
}

// It needs no eigenvectors. They would serve the posterior too, but cost several times as much as
// the Cholesky factor at the best alpha.
Found search(const SearchForm& form) {
  if (auto found = search_by_gram(form)) return std::move(*found);
  const Profile profile = form.profile(targets_by_qr(form));
  const Profile::Peak peak = profile.highest_peak();
  return {peak.alpha, peak.end, profile.noise_precision(peak)};
}

void require_enough_rows(const Moments& moments) {
  const Index n_free = moments.n_samples - moments.is_centred;
  if (moments.n_targets > n_free)
    throw BadInput("Y has " + std::to_string(moments.n_targets) + " targets and only " +
                   std::to_string(n_free) +
                   " independent rows, too few to learn the noise precision");
}

Model model_at(const Found& found, const Model& model) {
  const Matrix& noise = found.noise_precision;
  Model best({.alpha = ArrayView(&found.alpha, 1, 1, 1, 1),
              .noise = noise,
              .prior_mean = model.prior_mean,
              .prior_target_precision = noise,
              .fit_intercept = model.fit_intercept},
             model.feature_prior.size(), noise.rows());
  best.feature_prior = model.feature_prior;
  return best;
}

BestEvidence best_in_primal(const DataRows& rows, const Model& model, const Ladder::Rules& rules) {
  PrimalSystem system(Summary(rows, summarise(rows, model.fit_intercept, Extent::all_columns)),
                      Penalty(model.feature_prior), rules);
  Summary& summary = system.summary();
  require_enough_rows(summary.moments());
  const Found found = search({summary,
                              model.feature_prior,
                              model.prior_mean,
                              {},
                              summary.moments(),
                              rank_threshold(summary.moments().n_samples, rows.n_columns())});
  const Model best = model_at(found, model);
  Solution solution = solve(system, best);
  return {found.alpha, found.noise_precision, found.end,
          primal_posterior(std::move(solution), system.inverses(best.rotation.shifts), summary,
                           best, rows.log_weights(), NoiseCorrelation::unwanted)};
}

BestEvidence best_in_dual(const DataRows& rows, const Model& model, const Ladder::Rules& rules) {
  DualSystem system(rows, model.feature_prior, model.fit_intercept, rules);
  auto& [features, reduced] = system.reduction(true);
  const Moments targets = summarise(*FreePart(rows, features).source, model.fit_intercept);
  require_enough_rows(targets);
  const Semidefinite identity(features.n_features);
  const Problems problems = problems_for(model, {}, Vector::Ones(1));
  const Found found = search({reduced->summary(), identity, model.prior_mean,
                              reduced_deviations(rows, features, problems, model.fit_intercept),
                              targets, rank_threshold(targets.n_samples, rows.n_columns())});
  const Model best = model_at(found, model);
  return {found.alpha, found.noise_precision, found.end,
          prior_mean_swamps(rows.data(), model.prior_mean)
              ? posterior(rows.data(), best)
              : wide_posterior(solve(system, best), system, rows, best)};
}

// The profile has one triangle for all targets, so a row cannot count for only some of them.
void require_whole_rows(const Data& data) {
  if (!data.omit_nan || data.n_targets() == 1) return;
  const std::vector<Indices> patterns = target_patterns(data);
  if (patterns.size() == 1) return;
  const Vector whole = DataRows(data).all_weights();
  for (const Indices& targets : patterns) {
    const Vector own = DataRows(data, targets).all_weights();
    for (Index i = 0; i < own.size(); ++i)
      if (own[i] != whole[i])
        throw BadInput("row " + std::to_string(i) +
                       " of Y lacks only some of its targets, but a full noise precision is learnt "
                       "from whole rows; drop such rows, or fit the targets apart");
  }
}

BestEvidence best_of_observed(const Data& data, const Model& model) {
  require_whole_rows(data);
  const DataRows rows(data);
  const Plan route = plan_for(rows, model, Need::variances);
  return (route.form == Form::dual ? best_in_dual : best_in_primal)(rows, model, route.rules);
}

}  // namespace

BestEvidence maximize_evidence(const Data& data, const Model& model) {
  if (!model.has_proper_prior())
    throw BadInput(std::string("there is no evidence to maximise: ") + kImproperPrior);
  if (data.weights.cols > 1)
    throw BadInput("sample_weight must have one weight per row to learn a full noise precision");
  const auto observed = ObservedTargets::of(data, model, 1);
  if (!observed) return best_of_observed(data, model);
  BestEvidence best = best_of_observed(observed->data, observed->model);
  best.noise_precision = observed->spread(transpose_of(observed->spread(best.noise_precision)));
  best.posterior.spread(*observed);
  return best;
}

}  // namespace ridgekit

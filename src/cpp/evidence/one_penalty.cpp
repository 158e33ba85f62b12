#include "evidence/one_penalty.hpp"

#include "evidence/projected.hpp"
#include "factor/spectral_factor.hpp"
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
using Choose = FunctionRef<Peak(const SpectralTargets&)>;

// The relative errors that the Gram matrix may leave in the eigenvalues and in R: anywhere, so that
// the search passes no higher peak, and at the peak, which gives the answer.
constexpr double kSearchTolerance = kEpsilon * kRefinementLimit;
constexpr double kPeakTolerance = kEpsilon * kVarianceLimit;

// The multiply-adds of a search, for each eigenvalue.
constexpr double kProfileCost = 5e3;

// The problem in the primal or in the dual, as the search sees it.
struct SearchForm {
  Summary& summary;
  Ladder& ladder;
  const Semidefinite& penalty;
  const Matrix& prior_mean;  // in the primal
  Matrix dual_targets;       // in the dual, less what the prior mean predicts
  const Moments& targets;    // any moments that have the targets
  Index n_columns;           // of X and Y
  double log_unpenalised;    // in the dual

  bool is_dual() const { return dual_targets.size() > 0; }
  double threshold() const { return rank_threshold(targets.n_samples, n_columns); }
  SpectralTargets described(SpectralTargets found, TargetRange range) const {
    found.raw_norms =
        targets.raw_squares.segment(targets.n_features + range.first, range.count).cwiseSqrt();
    found.threshold = threshold();
    return found;
  }
};

// By Jacobi sweeps on the QR factor, which keep small singular values.
class QrSpectrum {
 public:
  explicit QrSpectrum(const SearchForm& form) : form_(form) {
    const Index p = form.penalty.size(), k = form.targets.n_targets;
    Matrix& rows = projected_.rows;
    const bool defers_mean =
        !form.is_dual() && form.prior_mean.size() && form.penalty.is_diagonal();
    if (form.is_dual()) {
      rows.resize(p, p + k);
      rows << transpose_of(form.summary.triangle().r.topLeftCorner(p, p)), form.dual_targets;
      projected_.n_free = p;
      projected_.log_unpenalised = form.log_unpenalised;
    } else {
      const PenaltySum penalties({{index_range(p), form.penalty}}, p);
      projected_ = Projected::of(form.summary, penalties, defers_mean ? Matrix() : form.prior_mean);
      rows.leftCols(projected_.n_coordinates()) *=
          projected_.weights.row(0).cwiseSqrt().cwiseInverse().asDiagonal();
    }
    const Index width = rows.cols() - k;
    nearly_orthogonalise_rows(rows, width, kInfinity);
    orthogonalise_rows(rows, width);
    eigenvalues_ = rows.leftCols(width).rowwise().squaredNorm();
    // Only now, so that what it predicts along a large direction does not round away a small one.
    if (defers_mean)
      add_product(-1, rows.leftCols(width), product(form.penalty.root(), form.prior_mean),
                  rows.rightCols(k));
  }

  SpectralTargets targets(TargetRange range) const {
    const auto all = projected_.rows.rightCols(form_.targets.n_targets);
    return form_.described({eigenvalues_, all.middleCols(range.first, range.count),
                            form_.is_dual() ? Matrix::Zero(range.count, range.count)
                                            : projected_.unexplained_of(range),
                            projected_.n_free, projected_.log_unpenalised},
                           range);
  }

 private:
  const SearchForm& form_;
  Projected projected_{};
  Vector eigenvalues_;
};

// Whether the centred design annuls every combination of the `faint` directions, to its rounding.
// It reads the rows, since the Gram matrix cannot tell an exact dependence from a near one.
bool annuls(const SearchForm& form, const Spectrum& spectrum, const Indices& faint) {
  const Moments& moments = form.summary.moments();
  const RowSource& source = *form.summary.source();
  const Index p = moments.n_features, count = std::ssize(faint);
  const Matrix directions = transpose_of(take_rows(spectrum.root, faint));
  // The directions' products with the Gram matrix, and then the squares of their images.
  Matrix sums = Matrix::Zero(p + 1, count);
  const auto add_rows = [&](Index begin, Index end, MatrixRef own) {
    for_each_centred_block(source, moments, block_rows_for(source.n_columns(), count), begin, end,
                           [&](RowBlock& block, Index) {
                             const Matrix images = product(block.features(), directions);
                             add_product(1, block.features().transpose(), images, own.topRows(p));
                             own.row(p) += column_sums(images.cwiseAbs2());
                           });
  };
  parallel_sum(source.n_rows, 8, threads_for_pass(source, 2 * count), sums, add_rows);
  const double squares = sums.row(p).sum();
  // Rounding has mixed in a little of the other directions, whose share does not count.
  Vector mixed_in = product(spectrum.root, sums.topRows(p)).rowwise().squaredNorm().transpose();
  mixed_in.array() /= spectrum.data.array();
  for (const Index i : faint) mixed_in[i] = 0;
  const double left = std::max(squares - mixed_in.sum(), kSearchTolerance * squares);
  // A column of zeros is dependent on any scale.
  const Vector own = moments.summed_squares.head(p),
               norms = (own.array() > 0).select(own, own.maxCoeff()).cwiseSqrt();
  const Matrix sizes = triangle_of(Matrix(norms.asDiagonal() * directions));
  return left / count * scaled_inverse_norm(sizes, Vector::Ones(count), 0) <=
         form.threshold() * form.threshold();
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

// The spectrum of the Gram matrix, with the targets in it and a bound on what rounding does to R.
class GramSpectrum {
 public:
  // Empty if rounding could mislead the search.
  static std::optional<GramSpectrum> of(const SearchForm& form, const SpectralFactor& factor) {
    GramSpectrum gram(form,
                      factor.spectrum(form.is_dual() ? form.dual_targets : primal_sides(form)));
    const Spectrum& spectrum = gram.spectrum_;
    Indices faint;  // the eigenvalues that are lost in rounding
    for (Index i = 0; i < spectrum.data.size(); ++i)
      if (!(kSearchTolerance * spectrum.data[i] > spectrum.data_error)) faint.push_back(i);
    if (!(kSearchTolerance * gram.prior_.minCoeff() >= spectrum.prior_error) ||
        std::ssize(faint) >= gram.data_.size() ||
        (!faint.empty() && (faint[0] < gram.n_null_ || !annuls(form, factor.spectrum(), faint))))
      return {};
    gram.eigenvalues_ = gram.data_.cwiseQuotient(gram.prior_);
    for (const Index i : faint) gram.eigenvalues_[i - gram.n_null_] = 0;
    if (form.is_dual())
      gram.explained_ = gram.prior_.cwiseSqrt().cwiseInverse().asDiagonal() * spectrum.root;
    else
      gram.place_primal_targets(faint);
    return gram;
  }

  // Empty if rounding could have misled it.
  std::optional<Peak> peak(TargetRange range, Choose choose) const {
    const Index k = range.count;
    SpectralTargets targets{eigenvalues_, explained_.block(n_null_, range.first, data_.size(), k),
                            Matrix::Zero(k, k), data_.size(), log_unpenalised_};
    if (!form_.is_dual()) {
      // In the primal, the unexplained products are a difference.
      const Moments& moments = form_.summary.moments();
      const auto fitted = least_squares_.middleCols(range.first, k);
      targets.unexplained = target_products(moments, range);
      add_product(-1, fitted.transpose(), fitted, targets.unexplained, Part::upper);
      if (!cholesky(targets.unexplained)) return {};
      zero_below_diagonal(targets.unexplained);
      if (!keeps_digits(range, least_squares_, target_terms_, targets.unexplained, 0,
                        kSearchTolerance))
        return {};
      targets.n_free = moments.n_samples - moments.is_centred - n_null_;
    }
    Peak found = choose(form_.described(std::move(targets), range));
    const double alpha = found.alphas[0];
    if (!(error_at(alpha) <= kPeakTolerance * (data_ + alpha * prior_).minCoeff()) ||
        !(form_.is_dual() ||
          keeps_digits(range, explained_, terms_, found.triangle, alpha, kPeakTolerance)))
      return {};
    return found;
  }

 private:
  GramSpectrum(const SearchForm& form, Spectrum spectrum)
      : form_(form),
        spectrum_(std::move(spectrum)),
        n_null_(form.penalty.size() - form.penalty.rank()),
        data_(spectrum_.data.tail(form.penalty.rank())),
        prior_(spectrum_.prior.tail(form.penalty.rank())),
        log_unpenalised_(form.log_unpenalised) {}

  double error_at(double alpha) const {
    return spectrum_.data_error + alpha * spectrum_.prior_error;
  }

  void place_primal_targets(const Indices& faint) {
    const Moments& moments = form_.summary.moments();
    const Index p = moments.n_features, k = moments.n_targets;
    Vector inverse_roots = spectrum_.data.cwiseSqrt().cwiseInverse();
    for (const Index i : faint) inverse_roots[i] = 0;
    const Matrix sides = inverse_roots.asDiagonal() * spectrum_.root;
    explained_ = least_squares_ = sides.leftCols(k);
    terms_ = target_terms_ = moments.summed_squares.segment(p, k);
    if (const Matrix& mean = form_.prior_mean; mean.size()) {
      explained_ -= sides.rightCols(k);
      add_product(1, moments.summed_squares.head(p), Matrix(mean.cwiseAbs2()), terms_);
    }
    if (n_null_ == 0) return;
    log_unpenalised_ =
        spectrum_.log_determinant + prior_.array().log().sum() - form_.penalty.log_determinant();
  }

  // R has the rounding of its terms, and the eigenvalues' times the squared coefficients.
  bool keeps_digits(TargetRange range, const Matrix& explained, const Vector& terms,
                    const Matrix& triangle, double alpha, double tolerance) const {
    const Vector total = data_ + alpha * prior_;
    Vector shares = Vector::Constant(explained.rows(), spectrum_.data_error);
    shares.tail(total.size()) =
        (total.array() > 0)
            .select((error_at(alpha) / total.array()) * (data_.array() / total.array()), 0);
    const Vector errors =
        kEpsilon * terms.segment(range.first, range.count) +
        product(shares, Matrix(explained.middleCols(range.first, range.count).cwiseAbs2()));
    return scaled_inverse_norm(triangle, errors.cwiseSqrt(), tolerance) <= tolerance;
  }

  const SearchForm& form_;
  const Spectrum spectrum_;
  // The penalty's null space comes first in the spectrum. The vectors here leave it out.
  const Index n_null_;
  const Vector data_, prior_;
  Vector eigenvalues_;
  double log_unpenalised_;
  // The targets in the spectrum and the sizes of their terms, without the prior mean and with it.
  Matrix least_squares_, explained_;
  Vector target_terms_, terms_;
};

// The geometric mean of the columns' squares over their penalties, which halves their spread.
double central_shift(const SearchForm& form) {
  double sum = 0, count = 0;
  for (Index j = 0; j < form.penalty.size(); ++j) {
    const double squares = form.summary.moments().summed_squares[j];
    if (squares < kLeastSquare || form.penalty.diagonal(j) == 0) continue;
    sum += std::log(squares) - std::log(form.penalty.diagonal(j));
    ++count;
  }
  return std::exp(sum / std::max(count, 1.0));
}

// It needs no eigenvectors. They would serve the posterior too, but cost several times as much as
// the Cholesky factor at the best alpha.
void search_in(const SearchForm& form, Searches& searches, Choose choose) {
  const double cost = kProfileCost * form.penalty.size();
  // A spectrum that the fit will not use must not hold its memory, so it gets a ladder of its own.
  const Ladder::Rules& rules = form.ladder.rules();
  Ladder passing(form.summary, Penalty(form.penalty), rules);
  Ladder& ladder = rules.shares_shifts ? form.ladder : passing;
  if (const Factor* const factor = ladder.shared(central_shift(form)))
    if (const auto gram = GramSpectrum::of(form, static_cast<const SpectralFactor&>(*factor)))
      searches.try_route(cost, [&](TargetRange range) { return gram->peak(range, choose); });
  if (searches.is_done()) return;
  const QrSpectrum qr(form);
  searches.try_route(cost, [&](TargetRange range) { return choose(qr.targets(range)); });
}

Posterior fit_in_primal(Summaries& summaries, const Ladder::Rules& rules, Searches& searches,
                        Choose choose, ModelAt model_at) {
  const Model& model = summaries.model;
  PrimalSystem system(std::move(summaries.primal()), Penalty(model.feature_prior), rules);
  Summary& summary = system.summary();
  search_in({summary,
             system.ladder(),
             model.feature_prior,
             model.prior_mean,
             {},
             summary.moments(),
             summaries.rows.n_columns(),
             0},
            searches, choose);
  return posterior(system, model_at(searches), summaries.rows.log_weights());
}

Posterior fit_in_dual(const DataRows& rows, const Model& model, const Ladder::Rules& rules,
                      Searches& searches, Choose choose, ModelAt model_at) {
  DualSystem system(rows, model.feature_prior, model.fit_intercept, rules);
  auto& [features, reduced] = system.reduction(true);
  const Index k = rows.n_targets;
  // What the unpenalised features leave of columns that they span is rounding.
  if (reduced && !features.free_features().empty() &&
      reduced->is_negligible(reduced->summary().moments().gram().trace()))
    throw_constant_design();
  if (!reduced) {
    // Nothing is left of the rows, so the spectrum is empty.
    searches.try_route(0, [&](TargetRange range) {
      return choose(
          {Vector::Zero(1), Matrix::Zero(1, range.count), Matrix::Zero(range.count, range.count)});
    });
    return posterior(rows.data(), model_at(searches));
  }
  const Moments targets =
      summarise(*FreePart(rows, features).source, model.fit_intercept, Extent::none);
  const Semidefinite identity(features.n_features);
  const Problems problems{Vector::Ones(k), {}, {}, model.prior_mean};
  search_in({reduced->summary(), reduced->ladder(), identity, model.prior_mean,
             reduced_deviations(rows, features, problems, model.fit_intercept), targets,
             rows.n_columns(), features.log_free_determinant()},
            searches, choose);
  const Model best = model_at(searches);
  return prior_mean_swamps(rows.data(), model.prior_mean)
             ? posterior(rows.data(), best)
             : wide_posterior(solve(system, best), system, rows, best);
}

Posterior fit_by_spectrum(Summaries& summaries, const Plan& route, Searches& searches,
                          Choose choose, ModelAt model_at) {
  return route.form == Form::dual
             ? fit_in_dual(summaries.rows, summaries.model, route.rules, searches, choose, model_at)
             : fit_in_primal(summaries, route.rules, searches, choose, model_at);
}

}  // namespace

Posterior search_spectrum(Summaries& summaries, const Plan& route, Searches& searches,
                          ModelAt model_at) {
  return fit_by_spectrum(
      summaries, route, searches,
      [](const SpectralTargets& targets) { return highest_peak(targets); }, model_at);
}

Posterior posterior_at_chosen_alpha(const Data& data, const Model& model,
                                    FunctionRef<double(const SpectralTargets&)> choose) {
  const auto peak_at_choice = [&](const SpectralTargets& targets) {
    const double alpha = choose(targets);
    return Peak{Vector::Constant(1, alpha), {}, targets.triangle_at(alpha)};
  };
  const auto at_unit_noise = [&](const Searches& searches) {
    const Vector one = Vector::Ones(1);
    Model chosen({.alpha = searches[0].alphas,
                  .noise = one,
                  .prior_mean = model.prior_mean,
                  .fit_intercept = model.fit_intercept},
                 data.n_features(), 1);
    chosen.feature_prior = model.feature_prior;
    return chosen;
  };
  Searches searches({0}, false);
  const DataRows rows(data);
  Summaries summaries(rows, model, searches.extent());
  const Plan route = plan(Job::of(rows, model.feature_prior, Vector::Ones(1), Need::variances));
  return fit_by_spectrum(summaries, route, searches, peak_at_choice, at_unit_noise);
}

}  // namespace ridgekit

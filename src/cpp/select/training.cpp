#include "select/training.hpp"

#include "linalg/product.hpp"
#include "runtime/errors.hpp"
#include "select/centred_rows.hpp"
#include "select/many_errors.hpp"
#include "system/primal.hpp"
#include "system/residuals.hpp"
#include "system/solve.hpp"

namespace ridgekit {
namespace {

// Held-out scores of float32 X are promised to five digits, which this condition keeps with ease.
constexpr double kSingleExpansionLimit = 1e9;

// In bands, all the scales together cost a held-out row as much as this many do otherwise.
constexpr double kBandedScales = 5, kSingleBandedScales = 3;

// The centred squares of X coef, unless they cancel.
std::optional<Vector> predicted_squares(const Moments& moments, const Matrix& coef) {
  const Vector squares = column_sums(gram_times(moments, coef).cwiseProduct(coef)),
               terms = product(moments.summed_squares.head(coef.rows()), Matrix(coef.cwiseAbs2()));
  if (!(squares.array() >= kLeastResidualShare * terms.array()).all()) return {};
  return squares;
}

}  // namespace

Training::Training(const Data& data, const Grid& grid, const Split& split,
                   const BlockMoments* blocks)
    : grid_(grid),
      split_(split),
      blocks_(blocks),
      train_(Subset::of_rows(data, split.train)),
      test_(Subset::of_rows(data, split.test)),
      train_rows_(train_.data),
      test_rows_(test_.data) {
  const Model& model = grid.model;
  Job job = Job::of(train_rows_, model.feature_prior, grid.shifts, Need::coefficients);
  job.n_problems = grid.scales.size() * data.n_targets();
  const bool expands = model.prior_mean.size() == 0 && pays_to_expand(job, test_rows_.n_rows);
  if (blocks || expands) job.has_diagonal_prior = false;
  job.mixes_targets = model.rotation.into.size() > 0;
  Plan route = plan(job);
  if (route.form != Form::primal) {
    system_ = System::of(train_rows_, model.feature_prior, model.fit_intercept, route);
    return;
  }
  auto primal = std::make_unique<PrimalSystem>(
      Summary(train_rows_,
              blocks ? blocks->of(split.train) : summarise(train_rows_, model.fit_intercept)),
      Penalty(model.feature_prior), route.rules);
  moments_ = &primal->summary().moments();
  const double limit =
      grid.precision == Precision::float32 ? kSingleExpansionLimit : kVarianceLimit;
  if (expands)
    if (auto inverses = primal->shared_inverse(grid.shifts, limit); !inverses.empty())
      expansion_.emplace(grid, std::move(inverses), rotated_cross(*moments_, model));
  system_ = std::move(primal);
}

Solution Training::path(Range scales) {
  const Vector own = grid_.scales_in(scales);
  return solve(*system_, grid_.model, problems_for(grid_.model, {}, own), own);
}

void Training::hold_out(Range scales, HeldOut& sums) {
  // From moments, each fit costs a product with the Gram matrix, and one to find its coefficients.
  double least_rows = (expansion_ ? 2 : 1) * test_rows_.n_features;
  if (expansion_ && suits_many_errors(*expansion_, sums))
    least_rows *=
        std::max(scales.count /
                     (grid_.precision == Precision::float32 ? kSingleBandedScales : kBandedScales),
                 1.0);
  const bool by_moments = blocks_ && sums.takes_moments() && test_rows_.n_rows > least_rows &&
                          (sums.metric != Metric::correlation || grid_.model.fit_intercept);
  Indices kinds[2];
  for (Index s = scales.first; s < scales.end(); ++s) kinds[is_expanded(s)].push_back(s);
  for (const Indices& kind : kinds)
    for_each_run(kind, [&](Index, Range run) {
      by_moments ? score_by_moments(run, sums) : score_by_rows(run, sums);
    });
  sums.notes.is_fitted = true;
}

void Training::score_by_rows(Range scales, HeldOut& sums) {
  const double work = (test_rows_.n_features + 8.0) * grid_.n_targets();
  if (is_expanded(scales.first) && suits_many_errors(*expansion_, sums)) {
    const auto add_block = [&](Index first, Index count, HeldOut& own) {
      CentredRows block(test_rows_, first, count, *moments_, *expansion_);
      add_many_errors(*expansion_, {block.along, places_from(first, count), block.targets()},
                      scales, own);
    };
    return sums.add_blocks(work * scales.count, add_block, kManyErrorsRows);
  }
  if (is_expanded(scales.first))
    return sums.add_blocks(work * scales.count, [&](Index first, Index count, HeldOut& own) {
      CentredRows block(test_rows_, first, count, *moments_, *expansion_);
      for_each_part(scales, grid_.scales_per_product(), [&](Range part) {
        Matrix errors = block.residuals(part);
        grid_.rotate_back(errors);
        own.add(first, part, errors);
      });
    });
  for_each_part(scales, grid_.scales_per_path(test_rows_.n_features), [&](Range part) {
    const Solution fits = path(part);
    sums.notes.add(fits);
    sums.add_blocks(work * part.count, [&](Index first, Index count, HeldOut& own) {
      own.add(first, part, prediction_errors(test_.data, first, count, fits));
    });
  });
}

void Training::score_by_moments(Range scales, HeldOut& sums) {
  Summary held_out(test_rows_, blocks_->of(split_.test));
  const Moments& moments = held_out.moments();
  const Index p = moments.n_features, k = moments.n_targets;
  for_each_part(scales, grid_.scales_per_path(p), [&](Range part) {
    Problems problems{Vector::Zero(part.count * k)};
    for (Index c = 0; c < problems.size(); ++c) problems.targets.push_back(c % k);
    Solution fits(0, problems.size());
    if (is_expanded(part.first)) {
      fits.coef = expansion_->solutions(part);
      grid_.rotate_back(fits.coef);
    } else {
      sums.notes.add(fits = path(part));
    }
    if (sums.metric == Metric::correlation) {
      const auto squares = predicted_squares(moments, fits.coef);
      if (!squares) return score_by_rows(part, sums);
      const Matrix products = problems.from_targets(moments.cross()).cwiseProduct(fits.coef);
      return sums.set_covariation(part, *squares, column_sums(products), moments.total_weight);
    }
    // The intercept is that of the training rows, so the gap between the two means is an error too.
    const Vector gap = (moments.origin - moments_->origin) + (moments.offset - moments_->offset),
                 bias = problems.from_targets(gap.segment(p, k)) - product(gap.head(p), fits.coef);
    sums.set_squares(
        part,
        residual_squares(held_out, problems, fits.coef) + moments.total_weight * bias.cwiseAbs2(),
        moments.total_weight);
  });
}

}  // namespace ridgekit

#include "select/leave_one_out.hpp"

#include <atomic>

#include "data/subset.hpp"
#include "linalg/product.hpp"
#include "linalg/qr.hpp"
#include "linalg/triangular.hpp"
#include "runtime/parallel.hpp"
#include "runtime/simd.hpp"
#include "select/centred_rows.hpp"
#include "select/many_errors.hpp"
#include "select/rounded_forms.hpp"
#include "system/solve.hpp"

namespace ridgekit {
namespace {

// A slack of this many times the amplification keeps about eight digits.
constexpr double kSlackPerAmplification = 2e-8;
// Every row with less slack than the first is refitted, and few with more than the second.
constexpr double kLeastSlack = 1e-5, kAmpleSlack = 0.1;

// The amplification of rounding that leaves errors eight digits in practice.
constexpr double kMostAmplification = 1e9;
// What the covariance of the rows that are left may be expected to add to it.
constexpr double kUsualJointCondition = 10;
// A prior that takes fewer degrees of freedom from the data moves no leverage by more.
constexpr double kNegligibleDof = 1e-10;
// Fewer rows than this are as quickly refitted one by one.
constexpr size_t kLeastJointRows = 3;
// A difference of sums that leaves this share of each is nearly as accurate as a new sum.
constexpr double kLeastRemainder = 0.5;

// A leverage h is rounded by epsilon times the amplification, which reaches the error times
// h / (1 - h). Rows with a slack 1 - h above a tenth are kept up to kMostAmplification.
double least_slack(const Inverse& inverse) {
  const double amplification = inverse.amplification,
               usual = std::clamp(kSlackPerAmplification * amplification, kLeastSlack, kAmpleSlack);
  if (amplification == kInfinity) return usual;
  return std::max(usual, amplification / (amplification + kMostAmplification));
}

// From a row's quadratic form at each shift to 1 - leverage. True if none is below `least`.
bool make_slack(double weight, double of_intercept, const Vector& least, double* forms) {
  using namespace simd;
  Vec n_short{};
  for (Index c = 0; c < least.size(); c += kLanes) {
    const Index count = std::min<Index>(kLanes, least.size() - c);
    const Vec slack =
        weight == 0 ? splat(1) : 1 - weight * (of_intercept + load_first(forms + c, count));
    const Vec bound = load_first(least.data() + c, count);
    // Lanes past the end have no bound.
    n_short += slack >= bound ? Vec{} : (bound == 0 ? Vec{} : splat(1));
    store_first(forms + c, slack, count);
  }
  return sum(n_short) == 0;
}

// In either form, an error is a numerator over a slack that depends only on the row and the shift.
void add_ratios(const Grid& grid, Index first_row, Range scales, const Matrix& slack,
                FunctionRef<Matrix(Range)> numerators, HeldOut& sums) {
  const Index k = grid.n_targets();
  const Matrix gains = slack.cwiseInverse();
  for_each_part(scales, grid.scales_per_product(), [&](Range part) {
    Matrix errors = numerators(part);
    // Each run of columns shares a shift.
    const Index run = grid.groups.size() == 1 ? k : 1;
    Indices places(errors.cols() / run);
    for (Index r = 0; r < std::ssize(places); ++r)
      places[r] = grid.place(part.first + r * run / k, r * run % k);
    for (Index i = 0; i < errors.rows(); ++i) {
      double* const row = errors.row(i).data();
      const double* const own = gains.row(i).data();
      if (run == 1)
        for (size_t c = 0; c < places.size(); ++c) row[c] *= own[places[c]];
      else
        for (size_t r = 0; r < places.size(); ++r)
          Vector::Map(row + r * run, run) *= own[places[r]];
    }
    grid.rotate_back(errors);
    sums.add(first_row, part, errors);
  });
}

double work_per_row(const Expansion& expansion, Range scales) {
  const double side = expansion.inverses[0].variances.rows();
  return (side + 8) * (side + scales.count * (expansion.grid.n_targets() + 1));
}

Indices without(Indices rows, Index row) {
  std::erase(rows, row);
  return rows;
}

// With the fits that will follow, where all the targets share each shift.
std::vector<Inverse> inverses_before_fits(PrimalSystem& system, const Grid& grid) {
  const Problems expected =
      problems_for(grid.model, {}, Vector::Ones(1)).subset(index_range(grid.n_targets()));
  const bool are_alike = grid.groups.size() == 1 && expected.rotation.size() == 0;
  return system.ladder().inverses(grid.shifts, are_alike ? &expected : nullptr);
}

// Whether the rows annul each of these to the rounding of their centred values, not just of their
// means.
bool annuls(Summary& summary, const Matrix& null) {
  const Moments& moments = summary.moments();
  const Index p = moments.n_features;
  const Matrix seen = product(null, summary.triangle().r.topLeftCorner(p, p).transpose());
  const Matrix terms = null * moments.summed_squares.head(p).cwiseSqrt().asDiagonal();
  const double threshold = rank_threshold(moments.n_samples, p);
  return (seen.rowwise().norm().array() <= threshold * terms.rowwise().norm().array()).all();
}

// A faint prior between dependent columns magnifies rounding so much that every row would be
// refitted. But no row sees that direction, so such a shift has the leverages of no shift at all.
std::vector<Inverse> inverses_for_leverages(PrimalSystem& system, const Grid& grid) {
  std::vector<Inverse> inverses = inverses_before_fits(system, grid);
  const auto is_costly = [](const Inverse& inverse) {
    return inverse.amplification < kInfinity && least_slack(inverse) > kAmpleSlack;
  };
  if (std::ranges::none_of(inverses, is_costly)) return inverses;
  const Inverse unshifted = std::move(system.inverses(Vector::Zero(1))[0]);
  if (unshifted.null.rows() == 0 || !annuls(system.summary(), unshifted.null)) return inverses;
  const Vector squares = system.summary().moments().summed_squares.head(unshifted.root.cols());
  const double amplification = std::sqrt(column_sums(unshifted.root.cwiseAbs2()).dot(squares));
  if (!(amplification <= kAmpleSlack * kMostAmplification)) return inverses;
  const double trace = Penalty(grid.model.feature_prior).trace(unshifted.root);
  const Vector shifts = (trace * grid.shifts.array() <= kNegligibleDof).select(0, grid.shifts);
  return shifts == grid.shifts ? inverses : system.inverses(shifts);
}

// Those of the rows that `part` leaves, about the same origin, unless the differences would cancel.
std::optional<Moments> moments_without(const Moments& whole, const Moments& part) {
  Moments rest = whole;
  rest.n_samples -= part.n_samples;
  rest.total_weight -= part.total_weight;
  if (!(rest.total_weight >= kLeastRemainder * whole.total_weight)) return {};
  const double ratio = part.total_weight / rest.total_weight;
  const Vector gap = (part.origin - whole.origin) + (part.offset - whole.offset),
               between = std::sqrt(whole.total_weight * ratio) * gap;
  const Vector squares = whole.centred_squares() - part.centred_squares() - between.cwiseAbs2();
  if (!(squares.array() >= kLeastRemainder * whole.centred_squares().array()).all()) return {};
  rest.offset -= ratio * gap;
  rest.summed_squares = squares + rest.total_weight * rest.offset.cwiseAbs2();
  rest.raw_squares = (whole.raw_squares - part.raw_squares).cwiseMax(squares);
  for (Index i = 0, q = rest.products.cols(); i < rest.products.rows(); ++i)
    rest.products.row(i).tail(q - i) -=
        part.products.row(i).tail(q - i) + between[i] * between.segment(i, q - i);
  return rest;
}

// The summary of `rows`, which are those of `most` and then `more`.
Summary with_more_rows(const RowSource& rows, Summary& most, const RowSource& more) {
  Moments moments = most.moments();
  Moments own = summarise(more, moments.is_centred);
  moments.merge(own);
  return {rows, std::move(moments), [&most, &more, own = std::move(own)] {
            Triangle triangle = most.triangle();
            const auto absorb = [&](const ArrayView& added) {
              triangle.residual_squares += absorb_rows(added, triangle.r);
            };
            absorb(Moments(most.moments()).merge_means(own).head(more.n_columns()));
            for_each_centred_block(more, own, qr_block_rows(more.n_columns()), 0, more.n_rows,
                                   [&](RowBlock& block, Index) { absorb(block.rows()); });
            return triangle;
          }};
}

void add_refit(Index row, Range scales, const Solution& path, HeldOut& sums) {
  sums.notes.add(path);
  sums.add(row, scales, prediction_errors(sums.rows, row, 1, path));
}

}  // namespace

void leave_each_out(const DualForm& form, HeldOut& sums) {
  const Expansion& expansion = form.expansion();
  const bool is_many = suits_many_errors(expansion, sums);
  const auto add_block = [&](Index first, Index count, HeldOut& own) {
    const Indices rows = places_from(first, count);
    const Expansion::Along along = form.along(rows);
    Matrix slack = expansion.forms(along);
    for (Index i = 0; i < count; ++i)
      if (!form.is_safe(first + i)) slack.row(i).setConstant(kNaN);
    if (is_many)
      return add_many_errors(expansion, {along, rows, {}, slack.cwiseInverse()}, sums.scales, own);
    const auto numerators = [&](Range part) {
      Matrix found = Matrix::Zero(count, part.count * expansion.grid.n_targets());
      expansion.add_fit(1, along, part, found);
      return found;
    };
    add_ratios(expansion.grid, first, sums.scales, slack, numerators, own);
  };
  sums.add_blocks(work_per_row(expansion, sums.scales), add_block,
                  is_many ? kManyErrorsRows : kScoredRows);
}

LeaveOneOut::LeaveOneOut(const Data& data, Model model, Vector scales, bool is_coupled,
                         SharedDual* shared)
    : Validator(data, std::move(model), std::move(scales), is_coupled), rows_(data_) {
  if (is_coupled_) return;
  weights_ = rows_.all_weights();
  Job job = Job::of(rows_, model_.feature_prior, grid_.shifts, Need::leverages);
  job.n_problems = grid_.scales.size() * data_.n_targets();
  job.n_rows = (weights_.array() > 0).count();
  if (job.n_rows < 2) {
    data_.check_all();
    return;
  }
  const Plan route = plan(job);
  if (route.form == Form::dual) {
    dual_.emplace(rows_, model_.feature_prior, model_.fit_intercept, route.rules);
    if (shared) dual_->borrow(shared->system);
    if (auto form = DualForm::of(*dual_, rows_, grid_, shared))
      dual_form_.emplace(std::move(*form));
    return;
  }
  primal_.emplace(Summary(rows_, model_.fit_intercept), Penalty(model_.feature_prior), route.rules);
  const Moments& moments = primal_->summary().moments();
  const Index p = data_.n_features();
  const bool has_mean = model_.prior_mean.size() > 0;
  expansion_.emplace(grid_, inverses_for_leverages(*primal_, grid_),
                     has_mean ? Matrix() : rotated_cross(moments, model_));
  if (has_mean) return;
  Vector squares = moments.centred_squares().segment(p, data_.n_targets());
  // Rotated targets have no squares to judge by, so only a small amplification will serve them.
  if (model_.rotation.into.size()) squares.setZero();
  needs_coefficients_ = !expansion_->needs_no_refinement(moments.summed_squares.head(p), squares);
}

void LeaveOneOut::hold_out(Index, HeldOut& sums) {
  const Indices all = is_coupled_ ? index_range(data_.n_samples()) : Indices();
  if (is_coupled_) data_.check_all();
  for (const Index row : all)
    hold_out_coupled(Subset::of_rows(data_, without(all, row)).data, row, 1, sums);
  if (primal_) refit_from_moments(by_primal(sums), sums);
  if (dual_) refit_from_rows(by_dual(sums), sums);
  sums.notes.is_fitted |= primal_ || dual_;
}

Solution LeaveOneOut::refit(const Model& model) {
  expansion_.reset();
  if (dual_form_)
    if (auto fit = dual_form_->refit(*dual_, rows_, model)) return std::move(*fit);
  dual_form_.reset();
  if (dual_) return solve_in_blocks(*dual_, data_, model);
  return primal_ ? solve(*primal_, model) : solve(data_, model);
}

// The residual over 1 - leverage.
Indices LeaveOneOut::by_primal(HeldOut& sums) {
  const Moments& moments = primal_->summary().moments();
  const Index k = data_.n_targets();
  const double of_intercept = model_.fit_intercept ? 1 / moments.total_weight : 0;
  Vector least(grid_.shifts.size());
  for (const Inverse& inverse : expansion_->inverses)
    for (const Index place : inverse.columns) least[place] = least_slack(inverse);
  std::vector<char> is_left(data_.n_samples());
  const bool is_many = !needs_coefficients_ && suits_many_errors(*expansion_, sums);
  const auto rounded = is_many || sums.keeps_errors()
                           ? std::nullopt
                           : RoundedForms::of(*expansion_, moments.n_samples);
  const bool uses_coefficients = needs_coefficients_ || rounded;
  // Each pass finds the leverages anew, so it takes many coefficients.
  const Index most = uses_coefficients ? std::max(grid_.scales_per_path(moments.n_features),
                                                  2 * moments.n_features / k)
                                       : sums.scales.count;
  for_each_part(sums.scales, most, [&](Range scales) {
    Solution path(0, 0);
    if (needs_coefficients_) {
      path = primal_->fit(problems_for(model_, {}, grid_.scales_in(scales)));
      sums.notes.add(path);
    } else if (rounded) {
      path.coef = expansion_->solutions(scales);
    }
    const auto add_block = [&](Index first, Index count, HeldOut& own) {
      CentredRows block(rows_, first, count, moments, *expansion_, !rounded);
      Matrix slack = rounded ? rounded->forms(block.features(), weights_.segment(first, count))
                             : expansion_->forms(block.along);
      for (Index i = 0; i < count; ++i) {
        is_left[first + i] = !make_slack(block.weight(i), of_intercept, least, &slack(i, 0));
        if (is_left[first + i]) slack.row(i).setConstant(kNaN);
      }
      if (is_many)
        return add_many_errors(
            *expansion_,
            {block.along, places_from(first, count), block.targets(), slack.cwiseInverse()}, scales,
            own);
      const auto numerators = [&](Range part) {
        if (!uses_coefficients) return block.residuals(part);
        return block.residuals(
            part, path.coef.middleCols((part.first - scales.first) * k, part.count * k));
      };
      add_ratios(grid_, first, scales, slack, numerators, own);
    };
    sums.add_blocks(work_per_row(*expansion_, scales), add_block,
                    is_many ? kManyErrorsRows : kScoredRows);
  });
  Indices left = index_range(data_.n_samples());
  std::erase_if(left, [&](Index row) { return !is_left[row]; });
  return left;
}

Indices LeaveOneOut::by_dual(HeldOut& sums) {
  const FeatureRows& features = dual_->reduction(true).features;
  if (dual_form_) {
    leave_each_out(*dual_form_, sums);
    sums.notes.is_rank_deficient |= grid_.shifts[0] == 0 && features.n_features <= features.n_rows;
    // Each independent unpenalised column takes one dimension from the dual.
    sums.notes.is_rank_deficient |= std::ssize(features.samples()) - features.n_features <
                                    std::ssize(features.free_features()) + model_.fit_intercept;
    if (!sums.notes.is_rank_deficient &&
        dual_->reduction(true).system->is_negligible(grid_.shifts[0])) {
      const Vector least = Vector::Constant(1, grid_.scales.minCoeff());
      sums.notes.add(solve(*dual_, model_, problems_for(model_, {}, least), least));
    }
  }
  if (sums.keeps_errors() && !(weights_.array() > 0).all()) predict_dropped_rows(sums);
  Indices left = features.samples();
  if (dual_form_) std::erase_if(left, [&](Index row) { return dual_form_->is_safe(row); });
  return left;
}

void LeaveOneOut::predict_dropped_rows(HeldOut& sums) {
  for_each_part(sums.scales, grid_.scales_per_path(data_.n_features()), [&](Range part) {
    const Vector scales = grid_.scales_in(part);
    const Solution path = solve(*dual_, model_, problems_for(model_, {}, scales), scales);
    for (Index i = 0; i < weights_.size(); ++i)
      if (weights_[i] == 0) sums.add(i, part, prediction_errors(data_, i, 1, path));
  });
}

void LeaveOneOut::refit_from_rows(const Indices& left, HeldOut& sums) const {
  if (!left.empty()) data_.check_all();
  for (const Index row : left) {
    const Indices others = without(index_range(data_.n_samples()), row);
    const Subset training = Subset::of_rows(data_, others);
    for_each_part(sums.scales, grid_.scales_per_path(data_.n_features()), [&](Range part) {
      add_refit(row, part, solve(training.data, model_, grid_.scales_in(part)), sums);
    });
  }
}

// The other rows are summarised only if those that are left dominate a column, and then once.
void LeaveOneOut::refit_from_moments(const Indices& left, HeldOut& sums) {
  if (left.empty()) return;
  Indices safe;
  std::ranges::set_difference(index_range(data_.n_samples()), left, std::back_inserter(safe));
  if (safe.empty()) return refit_from_rows(left, sums);
  const Subset rest = Subset::of_rows(data_, safe);
  const DataRows rest_rows(rest.data);
  std::optional<Moments> remainder;
  if (left.size() < safe.size())
    remainder = moments_without(
        primal_->summary().moments(),
        summarise(DataRows(Subset::of_rows(data_, left).data), model_.fit_intercept));
  Summary common(rest_rows,
                 remainder ? std::move(*remainder) : summarise(rest_rows, model_.fit_intercept));
  const auto borrowed = [&] {
    return Summary(rest_rows, common.moments(), [&] { return common.triangle(); });
  };
  if (left.size() >= kLeastJointRows && common.moments().n_samples > 0 &&
      leave_out_among(left, borrowed(), sums))
    return;
  const Vector shifts = (grid_.scales_in(sums.scales).transpose() * model_.rotation.shifts)
                            .reshaped<Eigen::RowMajor>();
  for (const Index row : left) {
    const Indices fellows = without(left, row),
                  others = without(index_range(data_.n_samples()), row);
    const Subset training = Subset::of_rows(data_, others),
                 near = fellows.empty() ? Subset() : Subset::of_rows(data_, fellows);
    const DataRows rows(training.data), near_rows(fellows.empty() ? data_ : near.data);
    PrimalSystem system(fellows.empty() ? borrowed() : with_more_rows(rows, common, near_rows),
                        Penalty(model_.feature_prior), shifts, Need::coefficients);
    for_each_part(sums.scales, grid_.scales_per_path(data_.n_features()), [&](Range part) {
      const Vector scales = grid_.scales_in(part);
      add_refit(row, part, solve(system, model_, problems_for(model_, {}, scales), scales), sums);
    });
  }
}

// The fit to the other rows is the prior of a dual problem on the rows that are left. With K the
// covariance of their residuals r under it, an error is an entry of K^-1 r over one of diag(K^-1).
// Returns false, having added nothing, if that would lose digits.
bool LeaveOneOut::leave_out_among(const Indices& left, Summary others, HeldOut& sums) const {
  const Index m = std::ssize(left), k = data_.n_targets();
  Ladder::Rules rules = plan(Job::of(others, grid_.shifts, Need::leverages)).rules;
  rules.gram_limit = std::min(rules.gram_limit, kMostAmplification / kUsualJointCondition);
  PrimalSystem system(std::move(others), Penalty(model_.feature_prior), rules);
  const Moments& moments = system.summary().moments();
  const Expansion expansion(grid_, inverses_before_fits(system, grid_), {});
  const Subset subset = Subset::of_rows(data_, left);
  const DataRows rows(subset.data);
  CentredRows block(rows, 0, m, moments, expansion);
  std::vector<Matrix> roots(grid_.shifts.size());
  Matrix slack(m, grid_.shifts.size());
  const Index n_shifts = grid_.shifts.size(),
              n_threads = threads_for(0.5 * n_shifts * m * m * (m + moments.n_features));
  std::atomic<bool> loses_digits = false;
  // With fewer shifts than threads, each product takes them all.
  parallel_for(n_shifts, n_shifts < n_threads ? 1 : n_threads, [&](Index place) {
    if (loses_digits) return;
    check_interrupt();
    Matrix covariance = expansion.products(block.along, place);
    if (model_.fit_intercept) covariance.array() += 1 / moments.total_weight;
    covariance.diagonal() += take_columns(weights_, left).cwiseInverse().transpose();
    const double limit =
        kMostAmplification / expansion.inverses[expansion.inverse_at(place)].amplification;
    if (!(factorise_scaled(covariance, limit) <= limit)) {
      loses_digits = true;
      return;
    }
    roots[place] = inverse_transposed(covariance);
    slack.col(place) = column_sums(roots[place].cwiseAbs2()).transpose();
  });
  if (loses_digits) return false;
  for_each_part(sums.scales, grid_.scales_per_path(moments.n_features), [&](Range part) {
    const Solution path = system.fit(problems_for(model_, {}, grid_.scales_in(part)));
    sums.notes.add(path);
    Matrix errors = block.residuals(part, path.coef);
    for (Index s = 0; s < part.count; ++s) {
      auto own = errors.middleCols(s * k, k);
      for (const Indices& group : grid_.groups) {
        const Index place = grid_.place(part.first + s, group[0]);
        const Matrix whitened = product(roots[place], take_columns(own, group));
        put_columns(slack.col(place).cwiseInverse().asDiagonal() *
                        product(roots[place].transpose(), whitened),
                    group, own);
      }
    }
    grid_.rotate_back(errors);
    for (Index i = 0; i < m; ++i) sums.add(left[i], part, errors.row(i));
  });
  return true;
}

}  // namespace ridgekit

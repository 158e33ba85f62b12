#include "select/folds.hpp"

#include "runtime/errors.hpp"
#include "system/solve.hpp"

namespace ridgekit {

Folds::Folds(const Data& data, Model model, Vector scales, bool is_coupled,
             const std::vector<Split>& splits, SharedDual* shared)
    : Validator(data, std::move(model), std::move(scales), is_coupled),
      splits_(splits),
      shared_(shared),
      rows_(data_) {}

bool Folds::leaves_out_its_test_rows(const Split& split) const {
  if (std::ssize(split.train) + std::ssize(split.test) != data_.n_samples()) return false;
  std::vector<char> is_seen(data_.n_samples());
  for (const auto rows : {split.train, split.test})
    for (const Index i : rows)
      if (std::exchange(is_seen[i], true)) return false;
  return true;
}

void Folds::prepare(bool needs_coefficients) {
  if (std::exchange(is_prepared_, true)) return;
  Job job = Job::of(rows_, model_.feature_prior, grid_.shifts, Need::coefficients);
  job.n_problems = grid_.scales.size() * data_.n_targets();
  // Only the dual asks for complements, so a tall X is spared the check.
  Splitting splitting{std::ssize(splits_), 0, data_.n_samples() < 2 * data_.n_features()};
  for (const Split& split : splits_) {
    splitting.n_held_out += std::ssize(split.test);
    splitting.are_complements = splitting.are_complements && leaves_out_its_test_rows(split);
  }
  const FoldRoute route =
      is_coupled_ || needs_coefficients ? FoldRoute::apart : plan_folds(job, splitting);
  if (route == FoldRoute::whole_dual) {
    job.need = Need::leverages;
    dual_.emplace(rows_, model_.feature_prior, model_.fit_intercept, plan(job).rules);
    if (shared_) dual_->borrow(shared_->system);
    // Where a shift is lost in rounding, each training set has a rank of its own to report.
    if (auto& reduced = dual_->reduction(true).system;
        reduced && !reduced->is_negligible(grid_.shifts[0]))
      if (auto form = DualForm::of(*dual_, rows_, grid_, shared_))
        dual_form_.emplace(std::move(*form));
    if (!dual_form_) data_.check_all();
    return;
  }
  // The shortest fit is Euclidean, which the coordinates keep only for the identity.
  if (route == FoldRoute::row_space && !data_.x.lazy &&
      (model_.feature_prior.is_identity() || job.is_penalised) &&
      !prior_mean_swamps(data_, model_.prior_mean)) {
    // Its summary gives the coordinates, and later the refit.
    dual_.emplace(rows_, model_.feature_prior, model_.fit_intercept,
                  plan_for(rows_, model_, Need::coefficients).rules);
    if (shared_) dual_->borrow(shared_->system);
    narrow_.emplace(data_, model_, RowSpace::Basis::unwanted, &*dual_);
    const auto squares = [&] {
      const Matrix x = narrow_->data.x.to_matrix();
      return x.array().isNaN().select(0, x).rowwise().squaredNorm().dot(rows_.all_weights());
    };
    if (narrow_->has_independent_rows || grid_.shifts[0] > kEpsilon * squares())
      narrow_grid_.emplace(narrow_->model, grid_.scales, grid_.precision);
    else
      narrow_.reset();
  }
  const Data& data = narrow_ ? narrow_->data : data_;
  if (!is_coupled_ &&
      plan_for(DataRows(data), narrow_ ? narrow_->model : model_, Need::coefficients).form ==
          Form::primal)
    blocks_ = BlockMoments::of(data, splits_, model_.fit_intercept);
  if (!blocks_ && !narrow_) data_.check_all();
}

Training& Folds::training(Index split) {
  if (!training_ || trained_split_ != split)
    training_.emplace(narrow_ ? narrow_->data : data_, narrow_ ? *narrow_grid_ : grid_,
                      splits_[split], blocks_ ? &*blocks_ : nullptr);
  trained_split_ = split;
  return *training_;
}

Indices Folds::by_dual(const Split& split, HeldOut& sums) const {
  const Vector weights = rows_.all_weights();
  const auto is_used = [&](Index i) { return weights[i] > 0; };
  if (std::ranges::none_of(split.train, is_used)) throw NoData();
  sums.notes.is_fitted = true;
  Indices used, places, all(sums.scales.count);
  for (Index place = 0; place < std::ssize(split.test); ++place) {
    if (!is_used(split.test[place])) continue;
    used.push_back(split.test[place]);
    places.push_back(place);
  }
  std::iota(all.begin(), all.end(), sums.scales.first);
  if (!std::ranges::all_of(used, [&](Index i) { return dual_form_->is_safe(i); }) ||
      (sums.keeps_errors() && used.size() < split.test.size()))
    return all;
  return used.empty() ? Indices() : dual_form_->leave_out(used, places, sums);
}

void Folds::hold_out(Index split, HeldOut& sums) {
  prepare(false);
  const Split& rows = splits_[split];
  if (is_coupled_)
    return hold_out_coupled(Subset::of_rows(data_, rows.train).data, 0, std::ssize(rows.test),
                            sums);
  if (!dual_form_) return training(split).hold_out(sums.scales, sums);
  for_each_run(by_dual(rows, sums),
               [&](Index, Range scales) { training(split).hold_out(scales, sums); });
}

Solution Folds::path(Index split, Range scales) {
  prepare(true);
  if (is_coupled_ || narrow_)
    return solve(Subset::of_rows(data_, splits_[split].train).data, model_,
                 grid_.scales_in(scales));
  return training(split).path(scales);
}

Solution Folds::refit(const Model& model) {
  training_.reset();
  if (dual_form_)
    if (auto fit = dual_form_->refit(*dual_, rows_, model)) return std::move(*fit);
  dual_form_.reset();
  if (dual_) {
    // The row space has made no factor at these shifts, so the refit may plan its own.
    if (narrow_) dual_->set_rules(plan_for(rows_, model, Need::coefficients).rules);
    return solve_in_blocks(*dual_, data_, model);
  }
  if (!blocks_) return solve(data_, model);
  return solve(Summary(rows_, blocks_->of(index_range(data_.n_samples()))), model, Vector::Ones(1));
}

}  // namespace ridgekit

#include "select/search.hpp"

#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "runtime/stage.hpp"
#include "select/folds.hpp"
#include "select/leave_one_out.hpp"
#include "system/solve.hpp"

namespace ridgekit {
namespace {

// A block of targets keeps this many values in the basis of its factor. It has at least a few
// targets for each feature, beside whose errors a primal's summary and factor cost little.
constexpr Index kBlockValues = 1 << 24, kBlockTargetsPerFeature = 4;

Index block_targets(const Data& data) {
  const Index p = data.n_features(), side = std::max<Index>(std::min(data.n_samples(), p), 1);
  return std::max({kBlockValues / side, kBlockTargetsPerFeature * side, p});
}

BadInput empty_fold(size_t split) {
  return BadInput("the training rows of split " + std::to_string(split) +
                  " of cv are empty: none has a positive weight and an observed target");
}

BadInput too_few_rows() {
  return BadInput(
      "leaving one row out gives an empty training fold: a target needs two rows with a positive "
      "weight");
}

// Errors in reading some rows or targets would give positions among those.
template <class Work>
auto naming_bad_values(const Data& data, const Model& model, const Work& work) {
  try {
    return work();
  } catch (const BadInput&) {
    check_whole(data, model);
    throw;
  }
}

}  // namespace

Search::Search(const Data& data, Model model, Vector scales, std::vector<Split> splits,
               MakeValidator make_validator)
    : data_(data),
      model_(std::move(model)),
      scales_(std::move(scales)),
      splits_(std::move(splits)),
      make_validator_(std::move(make_validator)) {
  if (splits_.empty() && data.n_samples() < 2) throw too_few_rows();
  for (size_t i = 0; i < splits_.size(); ++i)
    if (splits_[i].train.empty()) throw empty_fold(i);
}

std::unique_ptr<Validator> Search::validator(const Data& data, Model model, Vector scales,
                                             bool is_coupled, SharedDual* shared) const {
  if (make_validator_) return make_validator_(data, std::move(model), std::move(scales), splits_);
  if (splits_.empty())
    return std::make_unique<LeaveOneOut>(data, std::move(model), std::move(scales), is_coupled,
                                         shared);
  return std::make_unique<Folds>(data, std::move(model), std::move(scales), is_coupled, splits_,
                                 shared);
}

Validator& Search::whole() {
  if (!whole_) whole_ = validator(data_, model_, scales_, separable_groups(data_, model_).empty());
  return *whole_;
}

void Search::hold_out(Validator& validator, const Data& data, Index split, Range scales,
                      Metric metric, Matrix* errors, FunctionRef<void(const HeldOut&)> use) const {
  check_interrupt();
  const Subset test = splits_.empty() ? Subset() : Subset::of_rows(data, splits_[split].test);
  const Data& rows = splits_.empty() ? data : test.data;
  if (errors) {
    require_memory(double(rows.n_samples()) * scales.count * rows.n_targets(),
                   "the held-out errors", "use fewer alphas");
    *errors = uninitialised(rows.n_samples(), scales.count * rows.n_targets());
  }
  HeldOut sums(rows, scales, metric, errors);
  try {
    validator.hold_out(split, sums);
  } catch (const NoData&) {
    if (splits_.empty()) throw too_few_rows();
    return;
  }
  use(sums);
}

Scores Search::score(Metric metric, Matrix* errors) {
  const Index k = data_.n_targets(), n_scales = scales_.size();
  const Matrix none = Matrix::Zero(n_scales, joins_targets(metric) ? 1 : k);
  Scores found{none, none, {}};
  std::vector<bool> is_fitted(n_splits());
  Stage stage("folds", double(n_splits()) * n_scales * k);
  const auto add = [&](Validator& validator, const Data& data, const Indices& targets,
                       Range scales) {
    for (Index split = 0; split < n_splits(); ++split)
      hold_out(validator, data, split, {0, scales.count}, metric, errors, [&](const HeldOut& sums) {
        const Matrix scores = sums.scores(), weights = sums.weights();
        for (Index s = 0; s < scales.count; ++s) {
          for (Index t = 0; t < scores.cols(); ++t) {
            found.totals(scales.first + s, targets[t]) += scores(s, t);
            found.weights(scales.first + s, targets[t]) +=
                metric == Metric::summed_squares ? weights(s, t) : weights(s, t) > 0;
          }
        }
        found.notes.add(sums.notes);
        stage.advance(scales.count * std::ssize(targets));
        if (sums.notes.is_fitted) is_fitted[split] = true;
      });
  };
  const auto add_block = [&](const Indices& targets, Range scales) {
    if (std::ssize(targets) == k && scales.count == n_scales)
      return add(whole(), data_, targets, scales);
    const bool is_run = targets.back() - targets[0] + 1 == std::ssize(targets);
    const Subset copied = is_run ? Subset() : Subset::of_targets(data_, targets);
    const Data data = is_run ? with_targets(data_, targets[0], std::ssize(targets)) : copied.data;
    add(*validator(data, model_.pick(targets), scales_.segment(scales.first, scales.count), false,
                   shared_.get()),
        data, targets, scales);
  };
  naming_bad_values(data_, model_, [&] {
    std::vector<Indices> groups = separable_groups(data_, model_);
    if (groups.empty() || errors) return add_block(index_range(k), {0, n_scales});
    if (groups.size() == 1) groups[0] = index_range(k);
    const Index most = block_targets(data_);
    if (!shared_ && k > most && n_scales <= most && data_.targets_share_rows() &&
        model_.rotation.shifts.minCoeff() == model_.rotation.shifts.maxCoeff())
      shared_ = std::make_unique<SharedDual>(data_, model_);
    for (const Indices& group : groups) {
      const Index size = std::ssize(group);
      const bool splits_targets = model_.has_separate_targets() && !joins_targets(metric);
      for_each_part({0, size}, splits_targets ? most : size, [&](Range part) {
        const Indices targets(group.begin() + part.first, group.begin() + part.end());
        // A factor's variances take as much for each distinct shift as for a target.
        const auto shifts = group_by_shift(take_columns(model_.rotation.shifts, targets));
        for_each_part({0, n_scales}, most / std::ssize(shifts),
                      [&](Range scales) { add_block(targets, scales); });
      });
    }
  });
  for (Index split = 0; split < n_splits(); ++split)
    if (!is_fitted[split]) throw splits_.empty() ? too_few_rows() : empty_fold(split);
  return found;
}

FitNotes Search::errors(Index split, Range scales, Matrix& found) {
  FitNotes notes;
  naming_bad_values(data_, model_, [&] {
    hold_out(whole(), data_, split, scales, Metric::summed_squares, &found,
             [&](const HeldOut& sums) { notes = sums.notes; });
  });
  if (!notes.is_fitted) throw splits_.empty() ? too_few_rows() : empty_fold(split);
  return notes;
}

Solution Search::path(Index split, Range scales) {
  try {
    return naming_bad_values(data_, model_, [&] { return whole().path(split, scales); });
  } catch (const NoData&) {
    throw empty_fold(split);
  }
}

Solution Search::refit(Model model) {
  std::unique_ptr<SharedDual> shared = std::move(shared_);
  if (const std::unique_ptr<Validator> last = std::move(whole_)) {
    last->grid().snap(model.rotation.shifts);
    return last->refit(model);
  }
  if (shared && shared->system.has_reduction()) {
    const Plan route = plan_for(shared->rows, model, Need::coefficients);
    shared->inverses.reset();
    shared->system.set_rules(route.rules);
    if (route.form == Form::dual) return solve(shared->system, model);
  }
  shared.reset();
  return solve(data_, model);
}

}  // namespace ridgekit

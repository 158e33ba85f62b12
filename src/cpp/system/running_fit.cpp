#include "system/running_fit.hpp"

#include <array>
#include <atomic>

#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "system/gradient.hpp"
#include "system/solve.hpp"

namespace ridgekit {
namespace {

constexpr std::array kModelArrays{&ModelArguments::alpha, &ModelArguments::noise,
                                  &ModelArguments::prior_mean, &ModelArguments::prior_precision,
                                  &ModelArguments::prior_target_precision};

}  // namespace

struct RunningFit::KeptModel : Model {
  // The caller may change an array in place, so only its values show that a model is the same.
  struct ArrayCopy {
    bool equals(const ArrayView& array) const {
      if (array.type != type || array.rows != values.rows() || array.cols != values.cols())
        return false;
      Vector row(array.cols);
      for (Index i = 0; i < array.rows; ++i) {
        array.middle_rows(i, 1).copy_to(row.data(), row.size());
        if (row != values.row(i)) return false;
      }
      return true;
    }

    Matrix values;
    ScalarType type;  // which says how far the values may have been rounded
  };

  KeptModel(const ModelArguments& arguments, const Moments& moments)
      : Model(arguments, moments.n_features, moments.n_targets),
        problems(problems_for(*this, {}, Vector::Ones(1))),
        groups(group_by_shift(problems.shifts)) {
    for (const Indices& group : groups) problems_of_groups.push_back(problems.subset(group));
    for (const auto field : kModelArrays) {
      const ArrayView& array = arguments.*field;
      given.push_back({array.empty() ? Matrix() : array.to_matrix(), array.type});
    }
  }

  bool comes_from(const ModelArguments& arguments) const {
    return arguments.fit_intercept == fit_intercept &&
           arguments.noise_is_covariance == noise_is_covariance &&
           std::ranges::equal(given, kModelArrays, [&](const ArrayCopy& copy, auto field) {
             return copy.equals(arguments.*field);
           });
  }

  Problems problems;
  std::vector<Indices> groups;
  std::vector<Problems> problems_of_groups;
  std::vector<ArrayCopy> given;
};

// A copy of a factor would take longer than its update. So the first fit to go on from these takes
// over their matrices, unless they are shared, and a later one starts from the summary.
struct RunningFit::Factors {
  enum class State { own, shared, spent };

  // Moves on from `own`, and returns the state that it found.
  State leave_own_for(State next) {
    State found = State::own;
    state.compare_exchange_strong(found, next);
    return found;
  }

  std::vector<std::unique_ptr<QrFactor>> of_groups;  // one for each distinct shift
  std::atomic<State> state = State::own;
};

RunningFit::RunningFit(const ModelArguments& arguments, const Moments& moments) {
  if (moments.n_samples == 0) throw NoData();
  model_ = std::make_shared<KeptModel>(arguments, moments);
}

bool RunningFit::has_model(const ModelArguments& arguments) const {
  return model_->comes_from(arguments);
}

void RunningFit::share() const {
  if (factors_) factors_->leave_own_for(Factors::State::shared);
}

void RunningFit::solve(const SummaryView& stream) {
  if (solution_ && n_new_rows_ == 0) return;
  auto found = may_use_factors() ? solve_by_factors(stream) : std::nullopt;
  if (!found) {
    factors_.reset();
    found = ridgekit::solve(stream.summary(model_->fit_intercept, Extent::features), *model_,
                            Vector::Ones(1));
  }
  solution_ = std::make_shared<Solution>(std::move(*found));
  n_new_rows_ = 0;
  waiting_ = Matrix();
}

RunningFit RunningFit::after(const AddedRows& added) const {
  RunningFit next = *this;
  if (added.size() == 0) return next;
  next.n_new_rows_ += added.size();
  if (!factors_ || !next.may_use_factors()) {
    next.factors_.reset();
    next.waiting_ = Matrix();
    return next;
  }
  const Matrix rows = added.rows(model_->fit_intercept);
  next.waiting_.conservativeResize(waiting_.rows() + rows.rows(), rows.cols());
  next.waiting_.bottomRows(rows.rows()) = rows;
  return next;
}

RunningFit RunningFit::outdated() const {
  RunningFit next = *this;
  next.solution_.reset();
  next.factors_.reset();
  return next;
}

// Only a pivoted factor can find a deficient rank, and it has to start afresh.
bool RunningFit::may_use_factors() const {
  return solution_ && !solution_->any_rank_deficient() &&
         prefers_updating(model_->feature_prior.size(), std::ssize(model_->groups), n_new_rows_);
}

std::optional<Solution> RunningFit::solve_by_factors(const SummaryView& stream) {
  const KeptModel& model = *model_;
  const Index p = stream.moments.n_features, k = stream.moments.n_targets;
  using enum Factors::State;
  const std::shared_ptr<Factors> earlier = std::exchange(factors_, std::make_shared<Factors>());
  const auto state = earlier ? earlier->leave_own_for(spent) : spent;
  const bool is_first = state == spent;
  // Old and new factors may be held together, beside a copy of the summary and the prior's rows.
  if (is_first && !fits_in_memory((2.0 * model.groups.size() + 3) * (p + k) * (p + k))) return {};
  Summary summary = is_first ? stream.summary(model.fit_intercept, Extent::none)
                             : Summary(stream.moments_about(model.fit_intercept), {});
  const Penalty penalty(model.feature_prior);
  Solution solution(p, k);
  for (size_t g = 0; g < model.groups.size(); ++g) {
    const Problems& fitted = model.problems_of_groups[g];
    const auto& factor = factors_->of_groups.emplace_back(
        is_first ? std::make_unique<QrFactor>(summary, penalty, fitted.shifts[0], &fitted)
                 : std::make_unique<QrFactor>(*earlier->of_groups[g], state == own, waiting_,
                                              summary, penalty, fitted));
    if (factor->basis()) return {};
    put_columns(factor->coefficients(), model.groups[g], solution.coef);
  }
  if (model.fit_intercept) {
    const auto intercepts = intercepts_for(summary.moments(), model.problems, solution.coef);
    for (Index c = 0; c < k; ++c) solution.intercept[c] = intercepts[c].rounded();
  }
  solution.methods = kQr;
  solution.n_samples = {stream.moments.n_samples};
  rotate_back(model, solution);
  return require_finite(std::move(solution));
}

}  // namespace ridgekit

#include "system/stream.hpp"

#include "runtime/errors.hpp"
#include "summary/data_rows.hpp"

namespace ridgekit {
namespace {

// While fits do not need the summary's factor, rows wait to share one copy of it and one pass.
constexpr Index kMostWaitingRows = 128;

// Decay stops at this total weight, which keeps the sums in range. It is already nothing beside a
// prior or a new row, and without either the fit does not depend on it.
constexpr double kLeastDecayedWeight = 1e-150;

}  // namespace

Stream::Stream(StreamSummary summary, Weights weights)
    : moments_(std::move(summary.moments)),
      factor_(std::make_shared<Matrix>(std::move(summary.r))),
      weights_(weights) {}

Stream Stream::with_rows(const Data& data) const {
  if (data.omit_nan && target_patterns(data).size() > 1)
    throw BadInput(
        "Y has a row with only some of its targets, which a summary of rows cannot hold; fit "
        "such targets one at a time");
  const DataRows source(data);
  const Index n_waiting = waiting_ ? waiting_->count : 0;
  const bool waits =
      running_ && running_->has_factors() && n_waiting + source.n_rows < kMostWaitingRows;
  AddedRows added;
  Stream next = [&] {
    if (waits) return *this;
    StreamSummary summary(view());
    added = summary.add(source);
    return Stream(std::move(summary), weights_);
  }();
  if (waits && (added = add_to_moments(source, next.moments_)).size() > 0) {
    Matrix more = added.rows(true);
    const Index count = n_waiting + more.rows();
    next.waiting_ = std::make_shared<WaitingRows>(WaitingRows{std::move(more), waiting_, count});
  }
  require_in_range(next.moments_);
  next.weights_.log_sum += source.log_weights();
  if (running_) next.running_ = running_->after(added);
  return next;
}

Stream Stream::merged(const Stream& other) const {
  StreamSummary sum(view());
  sum.merge(StreamSummary(other.view()));
  require_in_range(sum.moments);
  return Stream(std::move(sum), {weights_.log_sum + other.weights_.log_sum,
                                 weights_.has_decayed || other.weights_.has_decayed});
}

Stream Stream::decayed(double factor) const {
  if (factor == 1 || moments_.n_samples == 0) return *this;
  if (moments_.total_weight < kLeastDecayedWeight / 2)
    throw out_of_range("sample_weight", "too small");
  factor = std::min(1.0, std::max(factor, kLeastDecayedWeight / moments_.total_weight));
  StreamSummary summary(view());
  summary.decay(factor);
  Stream next(std::move(summary), {weights_.log_sum + moments_.n_samples * std::log(factor), true});
  if (running_) next.running_ = running_->outdated();
  return next;
}

Stream Stream::fitted(const ModelArguments& arguments, bool is_single) const {
  Stream next = *this;
  if (!running_ || !running_->has_model(arguments)) next.running_.emplace(arguments, moments_);
  next.running_->solve(view(is_single));
  return next;
}

Stream Stream::refitted_with(const Data& data, bool is_single) const {
  Stream next = with_rows(data);
  next.running_->solve(next.view(is_single));
  return next;
}

}  // namespace ridgekit

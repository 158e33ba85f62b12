// What an accumulator knows of its rows at one moment.
#pragma once

#include "data/data.hpp"
#include "system/running_fit.hpp"

namespace ridgekit {

// It never changes: each step gives a new stream, which shares what it can with the old one. So a
// step that fails adds nothing, and any number of threads may read one.
class Stream {
 public:
  // What a posterior needs to know of the weights.
  struct Weights {
    double log_sum;
    bool has_decayed;
  };

  explicit Stream(StreamSummary summary, Weights weights = {});

  Stream with_rows(const Data& data) const;
  Stream merged(const Stream& other) const;
  // With every weight times `factor`, which is in (0, 1].
  Stream decayed(double factor) const;
  // The same rows with a solution(), and with the factors that speed up the model's next fit.
  Stream fitted(const ModelArguments& arguments) const;

  // Only straight after fitted().
  const Solution& solution() const { return running_->solution(); }

  const Moments& moments() const { return moments_; }
  const Weights& weights() const { return weights_; }
  SummaryView view() const { return {moments_, *factor_, waiting_}; }

 private:
  Moments moments_;
  std::shared_ptr<const Matrix> factor_;
  Matrix waiting_;  // rows that the moments count, but that the factor has yet to absorb
  Weights weights_;
  std::optional<RunningFit> running_;
};

}  // namespace ridgekit

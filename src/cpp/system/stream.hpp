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
  Stream fitted(const ModelArguments& arguments, bool is_single) const;
  // with_rows(), and then fitted() for the model of the last fit. Only if has_model().
  Stream refitted_with(const Data& data, bool is_single) const;
  bool has_model() const { return running_.has_value(); }
  // Says that several streams will go on from this one, which keeps that as quick for each.
  void share() const {
    if (running_) running_->share();
  }

  // Only straight after fitted().
  const Solution& solution() const { return running_->solution(); }

  const Moments& moments() const { return moments_; }
  const Weights& weights() const { return weights_; }
  // `is_single` says that every X was float32.
  SummaryView view(bool is_single = false) const {
    return {moments_, *factor_, waiting_.get(), is_single};
  }

 private:
  Moments moments_;
  std::shared_ptr<const Matrix> factor_;
  std::shared_ptr<const WaitingRows> waiting_;
  Weights weights_;
  std::optional<RunningFit> running_;
};

}  // namespace ridgekit

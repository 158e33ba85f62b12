// The fit of one model to a summary that grows a few rows at a time, at O(p^2) a row.
#pragma once

#include "factor/qr_factor.hpp"
#include "model/model.hpp"
#include "summary/stream_summary.hpp"

namespace ridgekit {

// The first fit of a model climbs the ladder. If few rows have come by the next, it keeps the QR
// factor of each shift with the prior's rows absorbed, and from then on reflects new rows into
// that. Its copies share their matrices.
class RunningFit {
 public:
  // Without a solution yet. Throws NoData if the moments have no rows.
  RunningFit(const ModelArguments& arguments, const Moments& moments);

  bool has_model(const ModelArguments& arguments) const;
  // It must have no solution, or have been told of all the rows since.
  void solve(const SummaryView& stream);
  // From now on, each copy that goes on from the present factors leaves them to the others.
  void share() const;

  // Told of more rows, which wait for the next fit.
  RunningFit after(const AddedRows& added) const;
  // Told that the rows have changed in some other way. It keeps only the checked model.
  RunningFit outdated() const;
  // Whether the next fit of this model can do without the summary's factor.
  bool has_factors() const { return factors_ != nullptr; }
  // Of the summary that it last solved.
  const Solution& solution() const { return *solution_; }

 private:
  struct KeptModel;
  struct Factors;

  bool may_use_factors() const;
  std::optional<Solution> solve_by_factors(const SummaryView& stream);

  std::shared_ptr<const KeptModel> model_;
  std::shared_ptr<const Solution> solution_;  // null once it is outdated
  std::shared_ptr<Factors> factors_;          // or null
  Index n_new_rows_ = 0;
  Matrix waiting_;  // the new rows of [X, Y], if there are factors
};

}  // namespace ridgekit

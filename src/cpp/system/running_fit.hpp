// The fit of one model to a summary that grows a few rows at a time, at O(p^2) a row.
#pragma once

#include "factor/qr_factor.hpp"
#include "model/model.hpp"
#include "summary/stream_summary.hpp"

namespace ridgekit {

// The first fit of a model climbs the ladder. If few rows have come by the next, it keeps the QR
// factor of each shift with the prior's rows absorbed, and from then on reflects new rows into
// that. It never changes, and its copies share their matrices.
class RunningFit {
 public:
  // `earlier` is null, or has been told of all the summary's rows. Throws NoData if there are none.
  RunningFit(const SummaryView& stream, const ModelArguments& arguments, const RunningFit* earlier);

  // Told of more rows, which wait for the next fit.
  RunningFit after(const AddedRows& added) const;
  // Told that the rows have changed in some other way. It keeps only the checked model.
  RunningFit outdated() const;
  // Whether the next fit of this model can do without the summary's factor.
  bool has_factors() const { return !factors_.empty(); }
  // Of the summary that it was made from.
  const Solution& solution() const { return *solution_; }

 private:
  struct KeptModel;

  bool may_use_factors() const;
  std::optional<Solution> solve_by_factors(const SummaryView& stream);

  std::shared_ptr<const KeptModel> model_;
  std::shared_ptr<const Solution> solution_;              // null once it is outdated
  std::vector<std::shared_ptr<const QrFactor>> factors_;  // for each distinct shift, or none
  Index n_new_rows_ = 0;
  Matrix waiting_;  // the new rows of [X, Y], if there are factors
};

}  // namespace ridgekit

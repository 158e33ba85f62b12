// Groups of targets with their own rows, fitted together so that they share each pass over X.
#pragma once

#include "factor/cholesky_factor.hpp"
#include "model/model.hpp"
#include "summary/own_rows.hpp"
#include "system/own_plan.hpp"

namespace ridgekit {

// Each group has one shift and one Cholesky factor. A group that this cannot be trusted for is left
// unserved, for a System of its own.
struct OwnBatch {
  struct Group {
    Index start, size;  // among the batch's columns
    double shift;
    bool is_served = false;
    // Kept only where the first solution needs refinement.
    std::unique_ptr<CholeskyFactor> factor{};
    double contraction = 0;
  };

  OwnBatch(const CommonRows& rows, const Model& model, std::span<const Indices> members);

  bool is_in_range(const Group& group) const;
  // Runs `task` on each group, across the threads if `work` in all is worth it.
  void for_each_group(double work, FunctionRef<void(Index, Group&)> task);
  // Refines the groups with a factor, together. propose() finds their next corrections and returns
  // the relative size of each column's, and accept() applies them.
  void refine_together(FunctionRef<Vector()> propose, FunctionRef<void()> accept);

  OwnTargets targets;
  TargetTotals totals;
  std::vector<Group> groups;
  Matrix prior_mean;  // empty for zero
  // Until the batch is done, the intercept is that of the rows and targets about their origins.
  Solution solution;
};

// What all the batches of a fit share, in the primal or the dual.
class OwnForm {
 public:
  // Both must outlive the result. The dual is null for a model that it does not serve.
  static std::unique_ptr<OwnForm> primal(const Data& data, const Model& model, OwnRoute route);
  static std::unique_ptr<OwnForm> dual(const Data& data, const Model& model);

  OwnForm(const Data& data, bool centre, Vector scales = {})
      : rows(data, centre, std::move(scales)) {}
  virtual ~OwnForm() = default;

  virtual void fit(OwnBatch& batch) const = 0;

  const CommonRows rows;
};

}  // namespace ridgekit

// The part of the plan for targets with their own rows or weights.
#pragma once

#include "system/plan.hpp"

namespace ridgekit {

enum class OwnRoute {
  apart,         // a System for each group
  dual,          // blocks of one matrix of the rows' products
  pairs,         // PairedGrams
  narrow_pairs,  // the same in float32, as a preconditioner for refinement
  downdates,  // the Gram matrix of all rows less that of the missing ones, or of the others alone
};

struct OwnJob {
  Job each;  // of one group
  Index n_groups;
  bool fit_intercept;
  // Of the rows, what a downdate reads for a group. Infinite with a weight for each entry.
  double downdated_share;
};

struct OwnPlan {
  OwnRoute route;
  double side;  // of a group's matrix
  // Threads that the groups are worth, and those of them that take whole batches.
  Index n_threads, n_batch_threads = 1;
  Index batch_size = 1;  // in groups
};

OwnPlan plan_own_rows(const OwnJob& job);

}  // namespace ridgekit

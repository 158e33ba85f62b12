// Problems of one size, stacked along a leading axis.
#pragma once

#include "batch/members.hpp"

namespace ridgekit {

struct StackedData {
  Index n_problems;
  Data first;
  Index x_step, y_step, weight_step, noise_step;  // in bytes
};

void solve_stacked(const StackedData& data, const MemberSolver& members);

}  // namespace ridgekit

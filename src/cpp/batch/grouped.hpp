// A problem for each group of the rows of a long table.
#pragma once

#include "batch/grouping.hpp"
#include "batch/members.hpp"

namespace ridgekit {

void solve_grouped(const Data& data, const Grouping& grouping, const MemberSolver& members);

}  // namespace ridgekit

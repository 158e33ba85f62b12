// A problem for each row, on the window that ends with it.
#pragma once

#include "batch/members.hpp"
#include "batch/windows.hpp"

namespace ridgekit {

void solve_rolling(const Data& data, const Grouping& grouping, const WindowRule& rule,
                   const MemberSolver& members);

}  // namespace ridgekit

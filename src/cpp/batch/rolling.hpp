// A problem for each row, on the window that ends with it.
#pragma once

#include "batch/members.hpp"
#include "batch/windows.hpp"

namespace ridgekit {

// The times of the series must be sorted.
void solve_rolling(const Data& data, const Series& series, const MemberSolver& members);

}  // namespace ridgekit

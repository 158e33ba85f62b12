// Windows of a fixed number of rows on so few columns that a row would leave a vector mostly empty.
#pragma once

#include "batch/lane_solver.hpp"
#include "batch/series_rows.hpp"

namespace ridgekit {

// Each lane takes one window's length of the series, so that all can slide in step: backwards over
// the stretch before their own, and then forwards. Sums are about the row where the two meet.
class NarrowWindows {
 public:
  static bool serves(const Series& series, const MemberSolver& members);

  // Both must outlive this.
  NarrowWindows(SeriesRows& rows, const MemberSolver& members, Index length);

  // For the windows of consecutive places. Returns those that it could not serve, in order.
  std::span<const Window> solve(std::span<const Window> windows);

 private:
  template <int Columns>
  void read(std::span<const Window> windows);
  template <int Columns>
  void slide(std::span<const Window> windows);

  SeriesRows& rows_;
  const Index length_;
  const bool centre_;
  LaneSolver<simd::Vec> solver_;
  // For each row of a stretch: its columns, its weight and whether it starts a group. Each of those
  // has a value for the stretch before the first, and then one for each lane.
  std::vector<double> table_;
  LaneVector stack_, checkpoints_, sums_;
  std::vector<Window> failed_;
};

}  // namespace ridgekit

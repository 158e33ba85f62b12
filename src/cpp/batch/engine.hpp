// Many problems: in SIMD lanes where that is safe, and otherwise by the single solver.
#pragma once

#include "batch/lane_sums.hpp"
#include "batch/members.hpp"
#include "data/subset.hpp"

namespace ridgekit {

// The rows of the problems, from a stack or a long table. Problems are numbered by falling size.
class ProblemSource {
 public:
  virtual ~ProblemSource() = default;

  virtual Index size() const = 0;
  // Where the problem at this position stands among the results.
  virtual Index problem(Index position) const = 0;
  virtual Index n_rows(Index position) const = 0;
  virtual Subset data(Index position) const = 0;

  struct Chunk {
    Index position, n_lanes, first_row, n_rows;
  };
  // Fills the rows of `lanes` from consecutive positions. Returns whether it wrote the weights.
  virtual bool read(const Chunk& chunk, LaneSums& lanes) const = 0;
  // These rows are next. Adds their memory, or requests it at once.
  virtual void announce(const Chunk& chunk, Lookahead& ahead) const = 0;
};

void solve_problems(const ProblemSource& source, const MemberSolver& members);

}  // namespace ridgekit

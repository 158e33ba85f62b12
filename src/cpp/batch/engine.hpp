// Many problems: in SIMD lanes where that is safe, and otherwise by the single solver.
#pragma once

#include "batch/lane_rows.hpp"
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

  struct Part {
    std::span<const Index> positions;  // one for each lane in use, rising
    Index first_row, n_rows, first_target = 0;
  };
  // Fills the rows of `chunk`, with as many targets as it has. Returns whether it wrote the
  // weights. Where those differ between targets, they are the first target's.
  virtual bool read(const Part& part, LaneChunk& chunk) const = 0;
  // These rows, of consecutive positions, are next. Adds their memory, or requests it at once.
  virtual void announce(const Part& part, Lookahead& ahead) const = 0;
};

void solve_problems(const ProblemSource& source, const MemberSolver& members);

}  // namespace ridgekit

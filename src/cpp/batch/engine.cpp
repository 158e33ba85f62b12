#include "batch/engine.hpp"

#include <atomic>

#include "batch/lane_solver.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

using simd::kLanes;

// Beyond this, the single solver's own overhead is nothing.
constexpr Index kMostLaneRows = 4096;

class LaneWorker {
 public:
  LaneWorker(const ProblemSource& source, const MemberSolver& members, bool omit_nan)
      : source_(source),
        members_(members),
        solver_(members),
        lanes_(solver_.layout, members.model.fit_intercept, omit_nan) {}

  void run(Index begin, Index end) {
    for (Index position = begin; position < end; position += kLanes) {
      const Index n_rows = source_.n_rows(position),
                  n_lanes = std::min<Index>(kLanes, end - position);
      lanes_.clear();
      for (Index row = 0; row < n_rows; row += lanes_.chunk_rows) {
        if (row % stretch_ == 0) announce(position, row + stretch_);
        const Index count = std::min(lanes_.chunk_rows, n_rows - row);
        lanes_.add_rows(count, source_.read({position, n_lanes, row, count}, lanes_));
      }
      Index problems[kLanes];
      for (Index lane = 0; lane < n_lanes; ++lane)
        problems[lane] = source_.problem(position + lane);
      const unsigned failed = solver_.solve(lanes_.sums, {problems, problems + n_lanes});
      for (Index lane = 0; failed >> lane; ++lane)
        if (failed >> lane & 1) members_.solve(problems[lane], source_.data(position + lane).data);
    }
  }

 private:
  void announce(Index position, Index row) {
    if (row >= source_.n_rows(position)) position += kLanes, row = 0;
    lanes_.upcoming.clear();
    if (position >= source_.size()) return;
    lanes_.n_upcoming = std::clamp<Index>(source_.n_rows(position) - row, 1, stretch_);
    source_.announce(
        {position, std::min<Index>(kLanes, source_.size() - position), row, lanes_.n_upcoming},
        lanes_.upcoming);
  }

  const ProblemSource& source_;
  const MemberSolver& members_;
  LaneSolver solver_;
  LaneSums lanes_;
  // Rows are fetched a stretch ahead; more would leave the cache again before their turn.
  const Index stretch_ =
      round_up(ceil_div(64'000, lanes_.layout.width * sizeof(simd::Vec)), lanes_.chunk_rows);
};

}  // namespace

void solve_problems(const ProblemSource& source, const MemberSolver& members) {
  const Index size = source.size(), p = members.outputs.n_features;
  const auto solve_alone = [&](Index position) {
    check_interrupt();
    members.solve(source.problem(position), source.data(position).data);
  };
  Index first = 0;
  while (first < size && members.is_large(source.n_rows(first))) solve_alone(first++);
  if (first == size) return;

  const Subset last = source.data(size - 1);
  const bool fits_lanes =
      LaneSolver::serves(members) && last.data.noise.empty() && last.data.weights.cols <= 1;
  Index first_lane = fits_lanes ? first : size;
  while (first_lane < size && source.n_rows(first_lane) > kMostLaneRows) ++first_lane;
  const auto work = [&](Index position) {
    return (source.n_rows(position) + p) * double(p + members.outputs.n_targets) * (16 + p / 2);
  };
  parallel_for(first_lane - first, threads_for((first_lane - first) * (work(first) + 1e5)),
               [&](Index task) { solve_alone(first + task); });

  Indices edges{first_lane};
  double total = 0;
  for (Index position; (position = edges.back()) < size;) {
    edges.push_back(std::min(size, position + round_up(1 + 5e6 / work(position), kLanes)));
    total += (edges.back() - position) * work(position);
  }
  const Index n_threads = std::min(threads_for(total), std::ssize(edges) - 1);
  std::atomic<Index> next_task = 0;
  parallel_for(n_threads, n_threads, [&](Index) {
    LaneWorker worker(source, members, last.data.omit_nan);
    for (Index task; (task = next_task++) + 1 < std::ssize(edges);) {
      check_interrupt();
      worker.run(edges[task], edges[task + 1]);
    }
  });
}

}  // namespace ridgekit

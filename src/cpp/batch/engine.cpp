#include "batch/engine.hpp"

#include <atomic>

#include "batch/lane_dual.hpp"
#include "batch/lane_solver.hpp"
#include "runtime/parallel.hpp"
#include "runtime/stage.hpp"

namespace ridgekit {
namespace {

using simd::kLanes;

// Beyond these, the single solver's own overhead is nothing, and its products are faster.
constexpr Index kMostLaneRows = 4096, kMostLaneFeatures = 96, kMostLaneEntries = 65536;
// A chunk of rows with this many targets stays in the first cache.
constexpr Index kBlockTargets = 64;
// The dual keeps all the entries of its problems in the second cache. On few rows it pays for
// longer, since those would leave the single solver's tiles mostly empty.
constexpr Index kMostDualEntries = 6144, kFewDualRows = 15;
// What the single solver takes to refine a problem, and for each of its values, as multiply-adds
// in double-doubles.
constexpr double kRefiningOverhead = 6e4, kRefiningValueCost = 7;
// In multiply-adds: what the single solver takes however small the problem, and a task of lanes
// that is long beside handing it out.
constexpr double kMemberOverhead = 1e5, kLaneTaskWork = 5e6;

// What the passes of one call share.
struct LaneCall {
  const ProblemSource& source;
  const MemberSolver& members;
  bool omit_nan, has_entry_weights;
};

// A pass solves a block of the targets of the problems at some positions.
class Pass : protected LaneRows {
 public:
  virtual ~Pass() = default;

  // Returns a bit for each lane that it could not serve. Targets with gaps get no valid result.
  unsigned run(std::span<const Index> positions, Index first_target) {
    Index problems[kLanes];
    for (size_t lane = 0; lane < positions.size(); ++lane)
      problems[lane] = call_.source.problem(positions[lane]);
    part_ = {positions, 0, call_.source.n_rows(positions[0]), first_target};
    chunk_->forget_gaps();
    return solve(
        {{problems, positions.size()}, first_target, skipped_targets(), &chunk_->upcoming});
  }

  const LaneChunk& chunk() const { return *chunk_; }

 protected:
  Pass(const LaneCall& call, Index n_targets, Index n_rows = 0) : call_(call) {
    chunk_.emplace(call.members.outputs.n_features, n_targets, call.omit_nan, n_rows);
  }

  virtual unsigned solve(const LaneJob& job) = 0;

  Index n_rows() const override { return part_.n_rows; }
  void for_each_chunk(FunctionRef<void(const LaneChunk&)> use) override {
    for (Index row = 0; row < n_rows(); row += chunk_->capacity) use(read(row));
  }

  LaneChunk& read(Index row) {
    const Index count = std::min(chunk_->capacity, n_rows() - row);
    chunk_->prepare(count,
                    call_.source.read({part_.positions, row, count, part_.first_target}, *chunk_));
    return *chunk_;
  }

  // Up to `count` rows from this one on, or else those of the problems that come next.
  void announce(Index row, Index count) {
    const ProblemSource& source = call_.source;
    Index first = part_.positions[0], positions[kLanes];
    if (row >= n_rows()) first += kLanes, row = 0;
    chunk_->upcoming.clear();
    if (first >= source.size()) return;
    std::iota(positions, positions + kLanes, first);
    chunk_->n_upcoming = std::clamp<Index>(source.n_rows(first) - row, 1, count);
    source.announce({std::span(positions).first(std::min<Index>(kLanes, source.size() - first)),
                     row, chunk_->n_upcoming},
                    chunk_->upcoming);
  }

  // Separate targets with a gap in any lane are solved again one by one. Otherwise only the lanes
  // with a gap are, and the others need all their results.
  const char* skipped_targets() const {
    return call_.members.has_separate_targets ? chunk_->has_gap.data() : nullptr;
  }

  bool has_only_gaps() const {
    return any_lane(chunk_->lanes_with_gaps) && call_.members.has_separate_targets &&
           std::ranges::count(chunk_->has_gap, false) == 0;
  }

  const LaneCall& call_;
  std::optional<LaneChunk> chunk_;
  ProblemSource::Part part_{};
};

template <class Number>
class PrimalPass final : public Pass {
 public:
  PrimalPass(const LaneCall& call, Index n_targets)
      : Pass(call, n_targets),
        solver_(call.members, n_targets),
        sums_(solver_.layout, call.members.model.fit_intercept) {}

 private:
  unsigned solve(const LaneJob& job) override {
    const SumsLayout& layout = solver_.layout;
    sums_.clear();
    for (Index row = 0, announced = 0; row < n_rows(); row += chunk_->capacity) {
      if (row == announced && !kIsWide<Number>) announce(announced += stretch_, stretch_);
      read(row);
      if (has_only_gaps()) return 0;
      sums_.add(*chunk_);
    }
    const simd::Vec counts = rounded(sums_.sums[layout.squares_row() * layout.stride]);
    return solver_.solve({sums_.sums.data(), counts}, job, this);
  }

  LaneSolver<Number> solver_;
  LaneSums<Number> sums_;
  // Rows are fetched a stretch ahead; more would leave the cache again before their turn.
  const Index stretch_ =
      round_up(ceil_div(64'000, chunk_->width * sizeof(simd::Vec)), chunk_->capacity);
};

class DualPass final : public Pass {
 public:
  DualPass(const LaneCall& call, Index n_targets)
      : Pass(call, n_targets, 1), solver_(call.members, n_targets) {}

 private:
  unsigned solve(const LaneJob& job) override {
    if (const Index p = chunk_->p, k = chunk_->k; chunk_->capacity < n_rows())
      chunk_.emplace(p, k, call_.omit_nan, n_rows());
    read(0);
    announce(n_rows(), n_rows());
    return has_only_gaps()
               ? 0
               : solver_.solve(*chunk_, {job.problems, job.first_target, skipped_targets()});
  }

  LaneDual solver_;
};

// Takes the targets in blocks, and alone those that differ in their weights or missing rows.
template <class Kind>
class Route {
 public:
  explicit Route(const LaneCall& call)
      : call_(call),
        block_size_(call.has_entry_weights ? 1
                                           : LaneModel::block_size(call.members, kBlockTargets)) {}

  unsigned run(std::span<const Index> positions) {
    const Index k = call_.members.outputs.n_targets;
    if (!block_) block_ = std::make_unique<Kind>(call_, block_size_);
    unsigned failed = 0;
    for (Index end = 0; end < k;) {
      // The last block may overlap the one before.
      end = std::min(k, end + block_size_);
      failed |= block_->run(positions, end - block_size_);
      const LaneChunk& chunk = block_->chunk();
      const unsigned with_gaps = bits_of(chunk.lanes_with_gaps) & ((1u << positions.size()) - 1);
      if (!any_lane(chunk.lanes_with_gaps)) continue;
      if (!call_.members.has_separate_targets) return failed | with_gaps;
      if (!single_) single_ = std::make_unique<Kind>(call_, 1);
      for (Index t = 0; t < block_size_; ++t)
        if (chunk.has_gap[t]) failed |= single_->run(positions, end - block_size_ + t);
    }
    return failed;
  }

 private:
  const LaneCall& call_;
  const Index block_size_;
  std::unique_ptr<Pass> block_, single_;
};

bool suits_dual(const MemberSolver& members, Index n_rows) {
  const Index p = members.outputs.n_features;
  return n_rows < p &&
         n_rows * p <= (n_rows <= kFewDualRows ? kMostLaneEntries : kMostDualEntries) &&
         LaneDual::serves(members);
}

bool suits_lanes(const MemberSolver& members, Index n_rows) {
  const Index p = members.outputs.n_features;
  return (n_rows <= kMostLaneRows && p <= kMostLaneFeatures && n_rows * p <= kMostLaneEntries) ||
         suits_dual(members, n_rows);
}

// Doubles first. What they cannot serve is gathered for double-doubles, and the rest solved alone.
class LaneWorker {
 public:
  explicit LaneWorker(const LaneCall& call)
      : call_(call), primal_(call), dual_(call), careful_(call) {}

  void run(Index begin, Index end) {
    const Index p = call_.members.outputs.n_features, k = call_.members.outputs.n_targets;
    for (Index first = begin, all[kLanes]; first < end; first += kLanes) {
      std::iota(all, all + kLanes, first);
      const auto positions = std::span(all).first(std::min<Index>(kLanes, end - first));
      const unsigned failed = suits_dual(call_.members, call_.source.n_rows(first))
                                  ? dual_.run(positions)
                                  : primal_.run(positions);
      for (Index lane = 0; failed >> lane; ++lane) {
        if (!(failed >> lane & 1)) continue;
        if (const double n = call_.source.n_rows(first + lane);
            (n + p) * p * (p / 2 + k) > kRefiningOverhead + kRefiningValueCost * n * (p + k))
          solve_alone(first + lane);
        else if (doubtful_.push_back(first + lane); doubtful_.size() == kLanes)
          solve_doubtful();
      }
    }
    if (!doubtful_.empty()) solve_doubtful();
  }

 private:
  void solve_alone(Index position) const {
    call_.members.solve(call_.source.problem(position), call_.source.data(position).data);
  }

  void solve_doubtful() {
    const unsigned failed = careful_.run(doubtful_);
    for (Index lane = 0; failed >> lane; ++lane)
      if (failed >> lane & 1) solve_alone(doubtful_[lane]);
    doubtful_.clear();
  }

  const LaneCall& call_;
  Route<PrimalPass<simd::Vec>> primal_;
  Route<DualPass> dual_;
  Route<PrimalPass<WideVec>> careful_;
  Indices doubtful_;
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
  const LaneCall call{source, members, last.data.omit_nan, last.data.weights.cols > 1};
  const bool serves = LaneModel::serves(members) && last.data.noise.empty() &&
                      (members.has_separate_targets || !call.has_entry_weights);
  Index first_lane = serves ? first : size;
  while (first_lane < size && !suits_lanes(members, source.n_rows(first_lane))) ++first_lane;
  const auto work = [&](Index position) {
    const Index n = source.n_rows(position), side = suits_dual(members, n) ? n : p;
    return (n + side) * double(p + members.outputs.n_targets) * (16 + side / 2);
  };
  parallel_stage("problems", first_lane - first,
                 threads_for((first_lane - first) * (work(first) + kMemberOverhead)),
                 [&](Index task) { solve_alone(first + task); });

  Indices edges{first_lane};
  double total = 0;
  for (Index position; (position = edges.back()) < size;) {
    edges.push_back(
        std::min(size, position + round_up(1 + kLaneTaskWork / work(position), kLanes)));
    total += (edges.back() - position) * work(position);
  }
  const Index n_threads = std::min(threads_for(total), std::ssize(edges) - 1);
  std::atomic<Index> next_task = 0;
  Stage stage("problems", std::ssize(edges) - 1);
  parallel_for(n_threads, n_threads, [&](Index) {
    LaneWorker worker(call);
    for (Index task; (task = next_task++) + 1 < std::ssize(edges);) {
      check_interrupt();
      worker.run(edges[task], edges[task + 1]);
      stage.advance();
    }
  });
}

}  // namespace ridgekit

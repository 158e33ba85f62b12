#include "batch/rolling.hpp"

#include "batch/narrow_windows.hpp"
#include "batch/slider.hpp"
#include "batch/window_sums.hpp"
#include "data/subset.hpp"
#include "model/observed.hpp"
#include "runtime/errors.hpp"
#include "runtime/parallel.hpp"
#include "runtime/stage.hpp"
#include "summary/stream_summary.hpp"
#include "system/solve.hpp"

namespace ridgekit {
namespace {

// A window that is fitted from its rows leaves out those that are this many halflives older than
// its last. They have faded as the sums' squares do.
const double kHorizon = -std::log2(kFadedSquare);

// Of a block of targets. Each block is a pass over the results, so they are large.
constexpr Index kMostSums = 4096;

// The multiply-adds of a batch of windows, between which a thread looks for an interrupt, and
// roughly those of a window that is fitted from its rows.
constexpr double kBatchWork = 4e6, kRefitWork = 1e6;

// Triangular factors, which need no second look at the rows however ill-conditioned they are.
class TriangleSums {
 public:
  using Sum = StreamSummary;

  explicit TriangleSums(const MemberSolver& members) : members_(members) {}

  Sum empty() const { return {members_.outputs.n_features, members_.outputs.n_targets}; }
  Index size() const {
    const Index side = members_.outputs.n_features + members_.outputs.n_targets;
    return side * side;
  }
  void clear(Sum& sum) const { sum.clear(); }
  void append(const Sum& earlier, const SeriesRows::Row& row, Sum& into) const {
    if (&earlier != &into) into = earlier;
    if (row.weight > 0) into.add_row(row.values, row.weight);
  }
  void prepend(const SeriesRows::Row& row, const Sum& later, Sum& into) const {
    append(later, row, into);
  }
  void join(const Sum& earlier, Sum later, Sum& into) const {
    later.merge(earlier);
    into = std::move(later);
  }

  void finish(const Window& window, const Sum& earlier, Sum later) const {
    check_interrupt();
    later.merge(earlier);
    if (const Index count = later.moments.n_samples; count < members_.min_rows)
      return members_.outputs.put_no_data(window.problem, {&count, 1});
    members_.solve(window.problem, later.summary(members_.model.fit_intercept));
  }

 private:
  const MemberSolver& members_;
};

Subset rows_between(const Data& data, const Series& series, Index begin, Index end, Indices& rows) {
  rows.resize(end - begin);
  for (Index place = begin; place < end; ++place) rows[place - begin] = series.row(place);
  return Subset::of_rows(data, rows);
}

// These two use the single solver, at a cost that grows with the window.
void refit(const Data& data, const Series& series, const Window& window,
           const MemberSolver& members) {
  Indices rows;
  members.solve(window.problem, rows_between(data, series, window.begin, window.end, rows).data);
}

// `counts` has the usable rows of each target in the whole window.
void refit_decayed(const Data& data, const Series& series, const Window& window,
                   const Indices& counts, const MemberSolver& members) {
  if (std::ranges::max(counts) < members.min_rows)
    return members.outputs.put_no_data(window.problem, counts);
  Indices rows;
  const auto is_usable = [&](Index place) {
    const Subset row = rows_between(data, series, place, place + 1, rows);
    return std::ranges::max(usable_counts(row.data, members.first_model)) > 0;
  };
  Index last = window.end - 1;
  while (!is_usable(last)) --last;
  Index first = last;
  while (first > window.begin && series.age(first - 1, last) < kHorizon) --first;
  Subset own = rows_between(data, series, first, last + 1, rows);
  Matrix weights =
      data.weights.empty() ? Matrix::Ones(std::ssize(rows), 1) : own.data.weights.to_matrix();
  const double idle = std::max(std::exp2(-series.age(last, window.end - 1)), kMostIdle);
  const Vector decays = Vector::NullaryExpr(
      weights.rows(), [&](Index i) { return idle * std::exp2(-series.age(first + i, last)); });
  weights = decays.asDiagonal() * weights;
  own.data.weights = weights;
  members.solve_faded(window.problem, own.data, decays,
                      first > window.begin ? 1 : members.min_rows);
  members.outputs.put_counts(window.problem, counts);
}

// For each column of [X, Y], whether its squares are so large that only decay makes them faint.
std::vector<char> columns_that_may_fade(const Data& data) {
  constexpr double kLeastDecay = 1e30;
  const Series series(data.n_samples(), nullptr, {});
  SeriesRows rows(data, series);
  std::vector<char> may_fade(data.n_features() + data.n_targets());
  for (Index i = 0, left = std::ssize(may_fade); i < series.size() && left > 0; ++i) {
    const SeriesRows::Row row = rows[i];
    for (size_t j = 0; j < may_fade.size(); ++j)
      if (row.weight * row.values[j] * row.values[j] > kLeastDecay * kFadedSquare)
        left -= !std::exchange(may_fade[j], true);
  }
  return may_fade;
}

// Slides sums in doubles, then in double-doubles for the windows that those cannot serve, and then
// hands the rest to the single solver. For targets that share their weights and their missing rows.
class RollingWorker {
 public:
  RollingWorker(const Data& data, const Series& series, const MemberSolver& members)
      : series_(series), members_(members), rows_(data, series) {}

  void run(std::span<const Window> windows) {
    if (LaneModel::serves(members_)) {
      windows = in_doubles(windows);
      if (!windows.empty()) windows = in_double_doubles(windows);
      if (windows.empty()) return;
    }
    if (!series_.forgets() && !members_.errors.is_robust()) {
      if (!triangles_) triangles_.emplace(rows_, members_);
      return triangles_->slider.run(windows);
    }
    // The lanes have counted the rows.
    for (const Window& window : windows) {
      check_interrupt();
      if (series_.forgets())
        refit_decayed(rows_.data, series_, window, {members_.outputs.count(window.problem, 0)},
                      members_);
      else
        refit(rows_.data, series_, window, members_);
    }
  }

 private:
  template <class Kind>
  struct Stage {
    template <class... Arguments>
    Stage(SeriesRows& rows, Arguments&&... arguments) : kind(arguments...), slider(kind, rows) {}

    std::span<const Window> solve(std::span<const Window> windows) {
      slider.run(windows);
      kind.flush();
      return kind.failed;
    }

    Kind kind;
    Slider<Kind> slider;
  };

  // These two return the windows that they could not serve.
  std::span<const Window> in_doubles(std::span<const Window> windows) {
    if (NarrowWindows::serves(series_, members_)) {
      if (!narrow_) narrow_.emplace(rows_, members_, series_.fixed_length());
      return narrow_->solve(windows);
    }
    if (!quick_) quick_.emplace(rows_, rows_, members_, series_.forgets());
    // Neighbouring windows are alike, so if the first few all fail, the others are not tried.
    const size_t n_probes = std::min<size_t>(windows.size(), 2 * simd::kLanes);
    quick_->kind.failed.clear();
    if (quick_->solve(windows.first(n_probes)).size() == n_probes) return windows;
    return quick_->solve(windows.subspan(n_probes));
  }

  std::span<const Window> in_double_doubles(std::span<const Window> windows) {
    if (!careful_) {
      careful_.emplace(rows_, rows_, members_, series_.forgets());
      if (series_.forgets()) careful_->kind.solver.expect_decay(columns_that_may_fade(rows_.data));
    }
    careful_->kind.failed.clear();
    return careful_->solve(windows);
  }

  const Series& series_;
  const MemberSolver& members_;
  SeriesRows rows_;
  std::optional<NarrowWindows> narrow_;
  std::optional<Stage<WindowSums<simd::Vec>>> quick_;
  std::optional<Stage<WindowSums<WideVec>>> careful_;
  std::optional<Stage<TriangleSums>> triangles_;
};

// Threads take whole batches of windows, so that no result depends on their number.
void for_each_part(const Series& series, double work_per_window, Index step,
                   FunctionRef<void(FunctionRef<std::span<const Window>()>)> use) {
  const Index n = series.size(),
              batch = round_up(std::clamp<Index>(kBatchWork / work_per_window, 1, 512), step);
  Stage stage("windows", n);
  parallel_ranges(n, batch, threads_for(n * work_per_window), [&](Index, Index begin, Index end) {
    if (begin >= end) return;
    const SerialScope serial;
    Series::Cursor cursor(series, begin);
    std::vector<Window> windows;
    use([&] {
      check_interrupt();
      windows.resize(std::min(batch, end - begin));
      begin += std::ssize(windows);
      stage.advance(std::ssize(windows));
      cursor.next(windows);
      return std::span<const Window>(windows);
    });
  });
}

void slide(const Data& data, const Series& series, const MemberSolver& members) {
  const double p = data.n_features(), q = p + data.n_targets(),
               work = (members.errors.is_robust() ? 20'000 : 1000) + (p + 50) * p * q;
  require_memory(100 * threads_for(series.size() * work) * (LaneModel::serves(members) ? p : q) * q,
                 "the sums of one window", "use fewer features or targets");
  const Index stretch = NarrowWindows::serves(series, members) ? series.fixed_length() : 1;
  for_each_part(series, work, simd::kLanes * stretch,
                [&](FunctionRef<std::span<const Window>()> next) {
                  RollingWorker worker(data, series, members);
                  for (auto windows = next(); !windows.empty(); windows = next())
                    worker.run(windows);
                });
}

void refit_each(const Data& data, const Series& series, const MemberSolver& members) {
  check_whole(data, members.first_model);
  for_each_part(series, kRefitWork, 1, [&](FunctionRef<std::span<const Window>()> next) {
    Indices rows;
    for (auto windows = next(); !windows.empty(); windows = next()) {
      for (const Window& window : windows) {
        if (series.forgets()) {
          const Subset all = rows_between(data, series, window.begin, window.end, rows);
          refit_decayed(data, series, window, usable_counts(all.data, members.first_model),
                        members);
        } else {
          refit(data, series, window, members);
        }
      }
    }
  });
}

// The edges of blocks of neighbouring targets that share their rows.
Indices target_blocks(const std::vector<Indices>& groups, Index k, Index most) {
  Indices group_of(k), edges{0};
  for (Index g = 0; g < std::ssize(groups); ++g)
    for (const Index t : groups[g]) group_of[t] = g;
  for (Index t = 1; t <= k; ++t)
    if (t == k || group_of[t] != group_of[t - 1] || t - edges.back() == most) edges.push_back(t);
  return edges;
}

}  // namespace

void solve_rolling(const Data& data, const Series& series, const MemberSolver& members) {
  const Index k = data.n_targets();
  const std::vector<Indices> groups = separable_groups(data, members.first_model);
  const bool shares_rows = groups.size() == 1 && data.weights.cols <= 1,
             is_coupled = !data.noise.empty() || !(shares_rows || members.has_separate_targets),
             needs_refits = is_coupled || (series.forgets() && !LaneModel::serves(members));
  if (needs_refits && series.forgets() && members.outputs.coef_std)
    throw BadInput(
        "with halflife, standard errors need a model that does not couple the targets or the rows' "
        "noise; give a diagonal noise and sample_weight, or leave out return_std");
  if (needs_refits) return refit_each(data, series, members);
  const Index most = data.weights.cols > 1
                         ? 1
                         : LaneModel::block_size(members, kMostSums / (data.n_features() + 3));
  const Indices edges = target_blocks(groups, k, most);
  if (edges.size() == 2) return slide(data, series, members);
  try {
    for (size_t b = 1; b < edges.size(); ++b) {
      const Index first = edges[b - 1], count = edges[b] - first;
      slide(with_targets(data, first, count), series, members.for_targets(first, count));
    }
  } catch (const BadInput&) {
    // An error in a block's view gives the wrong column.
    data.check_all();
    throw;
  }
}

}  // namespace ridgekit

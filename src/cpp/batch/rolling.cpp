#include "batch/rolling.hpp"

#include "batch/lane_solver.hpp"
#include "batch/slider.hpp"
#include "data/subset.hpp"
#include "runtime/errors.hpp"
#include "summary/stream_summary.hpp"
#include "system/solve.hpp"

namespace ridgekit {
namespace {

using simd::kLanes;
using simd::Vec;

// Rows as [weight, x, y].
void read_rows(const Data& data, std::span<const Index> rows, MatrixRef block) {
  data.x.copy_rows_to(rows, &block(0, 1), block.outerStride(), 1);
  data.y.copy_rows_to(rows, &block(0, 1 + data.n_features()), block.outerStride(), 1);
  if (data.weights.empty())
    block.col(0).head(rows.size()).setOnes();
  else
    data.weights.copy_rows_to(rows, block.data(), block.outerStride(), 1);
}

// Products about the pivot row, which lies in every window that uses it: a trend never carries the
// rows far from it, and a row that has left has no part in it.
class GramSums {
 public:
  using Sum = LaneVector;  // one problem's SumsLayout, with vectors along its rows

  GramSums(const Data& data, const MemberSolver& members)
      : data_(data),
        centre_(members.model.fit_intercept),
        solver_(members),
        layout_(solver_.layout),
        n_vectors_(layout_.stride / kLanes),
        origin_(Vector::Zero(layout_.stride)),
        staged_(layout_.size()),
        lanes_(layout_.size()) {}

  Index row_width() const { return layout_.stride; }
  Sum empty() const { return Sum(layout_.origin_row() * n_vectors_); }
  void clear(Sum& sum) const { std::ranges::fill(sum, Vec{}); }
  void merge(Sum& into, const Sum& other) const {
    for (size_t i = 0; i < into.size(); ++i) into[i] += other[i];
  }

  void set_pivot(Index row) {
    if (!centre_) return;
    read_rows(data_, {&row, 1}, origin_);
    origin_[0] = 0;
  }

  void read(std::span<const Index> rows, Matrix& block) const {
    for (size_t i = 0; i < rows.size(); ++i) simd::store(&block(i, layout_.stride - kLanes), Vec{});
    read_rows(data_, rows, block);
    if (centre_) block.topRows(rows.size()).rowwise() -= origin_;
  }

  void add_row(const Sum& from, const double* row, Sum& into) const {
    const Index p = layout_.p, n_vectors = n_vectors_;
    const double weight = row[0];
    for (Index v = 0; v < n_vectors; ++v) {
      const Vec* const old = from.data() + v;
      Vec *const sums = into.data() + v, value = simd::load(row + v * kLanes);
      if (v == 0) value[0] = 1;
      const Vec weighted = weight * value;
      Vec square = weighted * value;
      if (v == 0) square[0] = 1;
      sums[0] = old[0] + weighted;
      for (Index i = 1, last = std::min(p, (v + 1) * kLanes - 1); i <= last; ++i)
        sums[i * n_vectors] = simd::fma(simd::splat(row[i]), weighted, old[i * n_vectors]);
      sums[(p + 1) * n_vectors] = old[(p + 1) * n_vectors] + square;
    }
  }

  void finish(const Window& window, const Sum& before, const Sum& after) {
    Vec* const staged = &staged_[count_ * layout_.size() / kLanes];
    const Index size = std::ssize(before);
    for (Index i = 0; i < size; ++i) staged[i] = before[i] + after[i];
    for (Index v = 0; v < n_vectors_; ++v) staged[size + v] = simd::load(&origin_[v * kLanes]);
    windows_[count_] = &window;
    problems_[count_] = window.problem;
    if (++count_ == kLanes) flush();
  }

  void flush() {
    if (count_ == 0) return;
    ArrayView(doubles_of(staged_.data()), layout_.size(), kLanes, 1, layout_.size())
        .copy_to(doubles_of(lanes_.data()), kLanes);
    const unsigned failed =
        solver_.solve(lanes_, {problems_, problems_ + std::exchange(count_, 0)});
    for (Index lane = 0; failed >> lane; ++lane)
      if (failed >> lane & 1) unsafe.push_back(*windows_[lane]);
  }

  std::vector<Window> unsafe;

 private:
  const Data& data_;
  bool centre_;
  LaneSolver solver_;
  SumsLayout layout_;
  Index n_vectors_, count_ = 0;
  Vector origin_;
  LaneVector staged_, lanes_;
  const Window* windows_[kLanes];
  Index problems_[kLanes];
};

// Triangular factors, which need no second look at the rows however ill-conditioned they are.
class TriangleSums {
 public:
  using Sum = StreamSummary;

  TriangleSums(const Data& data, const MemberSolver& members) : data_(data), members_(members) {}

  Index row_width() const { return 1 + data_.n_features() + data_.n_targets(); }
  Sum empty() const { return {data_.n_features(), data_.n_targets()}; }
  void clear(Sum& sum) const { sum.clear(); }
  void merge(Sum& into, const Sum& other) const { into.merge(other); }
  void set_pivot(Index) const {}
  void read(std::span<const Index> rows, Matrix& block) const { read_rows(data_, rows, block); }

  void add_row(const Sum& from, const double* row, Sum& into) const {
    if (&from != &into) into = from;
    into.add_row(row + 1, row[0]);
  }

  void finish(const Window& window, const Sum& before, Sum after) const {
    after.merge(before);
    members_.solve(window.problem, after.summary(members_.model.fit_intercept));
  }

 private:
  const Data& data_;
  const MemberSolver& members_;
};

// For targets that share their weights and their missing rows.
void slide(const Data& data, const Windows& all, const MemberSolver& members) {
  const Index p = data.n_features(), q = p + data.n_targets();
  std::span<const Window> left = all.windows;
  std::vector<Window> unsafe;
  if (LaneSolver::serves(members)) {
    std::vector<std::vector<Window>> parts(threads_for(double(left.size()) * (2000 + p * p * q)));
    parallel_ranges(
        std::ssize(left), kLanes, std::ssize(parts), [&](Index part, Index begin, Index end) {
          GramSums sums(data, members);
          Slider(sums, all.rows, (p + 2) * sums.row_width()).run(left.subspan(begin, end - begin));
          sums.flush();
          parts[part] = std::move(sums.unsafe);
        });
    for (const auto& part : parts) unsafe.insert(unsafe.end(), part.begin(), part.end());
    left = unsafe;
  }
  if (left.empty()) return;
  const Index n_threads = threads_for(double(left.size()) * (1e5 + q * q * q));
  require_memory(24.0 * n_threads * q * q, "the factors of one window",
                 "use fewer features or targets");
  parallel_ranges(std::ssize(left), 1, n_threads, [&](Index, Index begin, Index end) {
    const SerialScope serial;
    TriangleSums sums(data, members);
    Slider(sums, all.rows, q * q).run(left.subspan(begin, end - begin));
  });
}

void refit_each(const Data& data, const Windows& all, const MemberSolver& members) {
  check_whole(data, members.first_model);
  parallel_for(std::ssize(all.windows), threads_for(1e6 * all.windows.size()), [&](Index i) {
    check_interrupt();
    const SerialScope serial;
    const Window& window = all.windows[i];
    members.solve(
        window.problem,
        Subset::of_rows(data, std::span(all.rows).subspan(window.begin, window.end - window.begin))
            .data);
  });
}

}  // namespace

void solve_rolling(const Data& data, const Grouping& grouping, const WindowRule& rule,
                   const MemberSolver& members) {
  // The windows with at least this many usable rows. The others have no data.
  const auto windows_of = [&](const Data& rows, const Outputs& outputs, Index min_rows) {
    return Windows(grouping, rule, usable_rows(rows), [&](Index row, Index n_usable) {
      if (n_usable < min_rows) outputs.put_no_data(row, {&n_usable, 1});
      return n_usable >= min_rows;
    });
  };
  const Model& model = members.first_model;
  if (separable_groups(data, model).size() == 1 && data.weights.cols <= 1)
    return slide(data, windows_of(data, members.outputs, members.min_rows), members);
  const bool is_diagonal = model.has_separate_targets() && !members.model.noise.step &&
                           !members.model.prior_target_precision.step;
  if (!is_diagonal || !data.noise.empty())
    return refit_each(data, windows_of(data, members.outputs, 1), members);
  // An error in one target's view would give the wrong column.
  data.check_all();
  for (Index t = 0; t < data.n_targets(); ++t) {
    const Data own{data.x,
                   data.y.column(t),
                   data.weights.cols > 1 ? data.weights.column(t) : data.weights,
                   {},
                   data.omit_nan};
    const MemberSolver alone(members.model.for_target(t), members.outputs.for_target(t),
                             members.min_rows, false);
    slide(own, windows_of(own, alone.outputs, alone.min_rows), alone);
  }
}

}  // namespace ridgekit

// The moments of a run of rows, as a Slider sums them, and the windows' way into the lanes.
#pragma once

#include "batch/lane_solver.hpp"
#include "batch/series_rows.hpp"

namespace ridgekit {

// Rows that have all aged by this much count for nothing beside a prior, and without one their age
// does not matter.
inline constexpr double kMostIdle = 1e-30;

// Each sum lies about its own mean, and two are joined as Chan, Golub and LeVeque do. So a trend
// never carries the rows far from the origin, and a row that has left or faded has no part in it.
// Vectors run along a row of the products here, and across the windows in the solver.
template <class Number>
class WindowSums {
 public:
  using Row = SeriesRows::Row;
  using Scalar = ScalarOf<Number>;

  // Weights are those at the time of the last usable row, so no age makes them all underflow. The
  // second set of values, if there is one, has the decay squared.
  struct Sum {
    Index n_samples = 0;
    double decayed_count = 0;
    double decay = 1, idle = 1;  // over the run up to its last usable row, and after it
    Scalar weights[2] = {};
    std::vector<Number> values;
  };

  // Both must outlive this.
  WindowSums(SeriesRows& rows, const MemberSolver& members, bool forgets);

  Sum empty() const { return {.values = std::vector<Number>(n_sets_ * set_size_)}; }
  Index size() const { return n_sets_ * set_size_ * sizeof(Number) / sizeof(double); }
  void clear(Sum& sum) const;
  void append(const Sum& earlier, const Row& row, Sum& into);
  void prepend(const Row& row, const Sum& later, Sum& into);
  void join(const Sum& earlier, const Sum& later, Sum& into);
  void finish(const Window& window, const Sum& earlier, const Sum& later);
  // Solves the windows that are waiting for the lanes to fill.
  void flush();

  LaneSolver<Number> solver;
  std::vector<Window> failed;  // in order, for the caller to take

 private:
  template <bool Decays, class Other>
  RIDGEKIT_INLINE void combine(const Sum& base, double keep, const Other& other, Sum& into,
                               Index set);
  RIDGEKIT_INLINE void add_row(const Sum& base, double keep, const Row& row, double share,
                               Sum& into);
  RIDGEKIT_INLINE void merge(const Sum& earlier, const Sum& later, Sum& into);
  void fade(Sum& sum) const;
  void move_to_lanes(Index set, Number* lanes) const;

  const MemberSolver& members_;
  const bool centre_, forgets_;
  // A set has the origin, the mean less the origin, the squares, and then the products: for each
  // vector of columns, those of the features up to its last.
  const Index p_, n_vectors_, n_sets_, set_size_;
  std::vector<Number> gap_, lanes_;
  WindowRows window_rows_;
  Index n_waiting_ = 0;
  Sum waiting_[simd::kLanes];
  Window windows_[simd::kLanes];
};

}  // namespace ridgekit

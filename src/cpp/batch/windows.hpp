// Which rows each rolling fit uses, and how much they count.
#pragma once

#include <cstdint>

#include "batch/grouping.hpp"

namespace ridgekit {

// Fit i uses the rows j <= i of its group whose key exceeds its own less the span.
struct WindowRule {
  // With neither, a row's key is its place in its group.
  const std::int64_t* whole_times = nullptr;
  const double* real_times = nullptr;
  std::uint64_t whole_span = 0;
  double real_span = 0;
  // A row's weight halves whenever its age, in keys, grows by this.
  double halflife = kInfinity;

  bool has_times() const { return whole_times || real_times; }
};

// The places from `begin` up to `end`. Successive windows share `pivot` for as long as they can.
struct Window {
  Index problem, begin, pivot, end;
};

// The rows of a table in order, group by group. A row's place is its position in that order.
class Series {
 public:
  // Without a grouping, all rows are one group. The grouping must outlive this.
  Series(Index n_rows, const Grouping* grouping, const WindowRule& rule);

  Index size() const { return size_; }
  Index row(Index place) const { return rows_ ? rows_[place] : place; }
  // Null if each row is at its own place.
  const Index* rows() const { return rows_; }
  bool has_times() const { return rule_.has_times(); }
  // The most rows in a window, or 0 if times decide.
  Index fixed_length() const {
    return has_times() ? 0 : std::min<std::uint64_t>(rule_.whole_span, size_ + 1);
  }
  bool forgets() const { return rule_.halflife < kInfinity; }
  // How many halflives lie between two places of one group.
  double age(Index earlier, Index later) const;
  // From this place on, what each row leaves of the weight of the one before it.
  void find_decays(Index first, std::span<double> decays) const;

  // Marks each row whose time equals that of the row before it in its group. Throws BadInput if the
  // times of a group fall.
  void mark_ties(bool* is_tied) const;

  // Yields the window of each place in turn. They do not depend on where it starts.
  class Cursor {
   public:
    Cursor(const Series& series, Index place);
    void next(std::span<Window> windows);

   private:
    const Series& series_;
    const Index* next_start_;
    Index place_, begin_, pivot_;
  };

 private:
  bool has_left(Index earlier, Index later) const;

  Index size_;
  const Index* rows_;
  Indices starts_;
  WindowRule rule_;
};

}  // namespace ridgekit

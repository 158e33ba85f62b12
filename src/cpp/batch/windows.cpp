#include "batch/windows.hpp"

#include "runtime/errors.hpp"

namespace ridgekit {

Series::Series(Index n_rows, const Grouping* grouping, const WindowRule& rule)
    : size_(n_rows),
      rows_(grouping ? grouping->rows.get() : nullptr),
      starts_(grouping ? grouping->starts : Indices{0, n_rows}),
      rule_(rule) {}

double Series::age(Index earlier, Index later) const {
  if (!has_times()) return (later - earlier) / rule_.halflife;
  const Index j = row(earlier), i = row(later);
  if (rule_.real_times) return (rule_.real_times[i] - rule_.real_times[j]) / rule_.halflife;
  return (std::uint64_t(rule_.whole_times[i]) - std::uint64_t(rule_.whole_times[j])) /
         rule_.halflife;
}

void Series::find_decays(Index first, std::span<double> decays) const {
  double last_age = 0, decay = 1;
  for (Index place = first; double& own : decays) {
    // No window reaches past the first row of a group, so any value serves there.
    const double step = place > 0 || !has_times() ? std::max(age(place - 1, place), 0.0) : 0;
    if (step != std::exchange(last_age, step)) decay = std::exp2(-step);
    own = decay;
    ++place;
  }
}

inline bool Series::has_left(Index earlier, Index later) const {
  const Index j = row(earlier), i = row(later);
  if (const double* const times = rule_.real_times)
    return !(times[j] > times[i] - rule_.real_span) && times[j] < times[i];
  return std::uint64_t(rule_.whole_times[i]) - std::uint64_t(rule_.whole_times[j]) >=
         rule_.whole_span;
}

void Series::mark_ties(bool* is_tied) const {
  const auto mark = [&](const auto* times) {
    for (size_t g = 0; g + 1 < starts_.size(); ++g) {
      for (Index place = starts_[g] + 1; place < starts_[g + 1]; ++place) {
        const Index earlier = row(place - 1), later = row(place);
        if (times[later] < times[earlier])
          throw BadInput("times must be sorted" +
                         std::string(starts_.size() > 2 ? " within each group" : "") +
                         ", but row " + std::to_string(later) + " is earlier than row " +
                         std::to_string(earlier));
        is_tied[later] = times[later] == times[earlier];
      }
    }
  };
  rule_.real_times ? mark(rule_.real_times) : mark(rule_.whole_times);
}

Series::Cursor::Cursor(const Series& series, Index place)
    : series_(series),
      next_start_(&*std::ranges::upper_bound(series.starts_, place)),
      place_(next_start_[-1]),
      begin_(place_),
      pivot_(place_) {
  if (const Index length = series.fixed_length()) {
    // A pivot lasts for one window's length.
    pivot_ = place - (place - place_) % length;
    place_ = place;
    return;
  }
  constexpr Index kRun = 64;
  for (Window skipped[kRun]; place_ < place;)
    next(std::span(skipped).first(std::min(kRun, place - place_)));
}

void Series::Cursor::next(std::span<Window> windows) {
  Index place = place_, begin = begin_, pivot = pivot_;
  const Index length = series_.fixed_length(), *const rows = series_.rows_;
  for (Window& window : windows) {
    for (; place == *next_start_; ++next_start_) begin = place;
    if (length)
      begin = std::max(begin, place + 1 - length);
    else
      while (series_.has_left(begin, place)) ++begin;
    if (pivot < begin) pivot = place;
    window = {rows ? rows[place] : place, begin, pivot, place + 1};
    ++place;
  }
  place_ = place, begin_ = begin, pivot_ = pivot;
}

}  // namespace ridgekit

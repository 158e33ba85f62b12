#include "batch/windows.hpp"

#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {

Windows::Windows(const Grouping& grouping, const WindowRule& rule,
                 const std::vector<char>& is_usable, FunctionRef<bool(Index, Index)> is_wanted) {
  reserve_huge(rows, is_usable.size());
  reserve_huge(windows, is_usable.size());
  for (Index g = 0; g < grouping.size(); ++g) {
    const auto own = grouping[g];
    const auto falls = [&](Index earlier, Index later) {
      return rule.real_times
                 ? rule.real_times[later] < rule.real_times[earlier]
                 : rule.whole_times && rule.whole_times[later] < rule.whole_times[earlier];
    };
    const auto has_left = [&](Index j, Index i) {
      if (rule.real_times)
        return !(rule.real_times[own[j]] > rule.real_times[own[i]] - rule.real_span) &&
               rule.real_times[own[j]] < rule.real_times[own[i]];
      if (!rule.whole_times) return std::uint64_t(i - j) >= rule.whole_span;
      return std::uint64_t(rule.whole_times[own[i]]) - std::uint64_t(rule.whole_times[own[j]]) >=
             rule.whole_span;
    };
    Index begin = std::ssize(rows), pivot = -1;
    for (Index i = 0, oldest = 0; i < std::ssize(own); ++i) {
      if (i > 0 && falls(own[i - 1], own[i]))
        throw BadInput("times must be sorted" +
                       std::string(grouping.size() > 1 ? " within each group" : "") + ", but row " +
                       std::to_string(own[i]) + " is earlier than row " +
                       std::to_string(own[i - 1]));
      if (is_usable[own[i]]) rows.push_back(own[i]);
      while (has_left(oldest, i)) begin += is_usable[own[oldest++]];
      const Index end = std::ssize(rows);
      if (!is_wanted(own[i], end - begin)) continue;
      if (pivot < begin && begin < end) pivot = end - 1;
      windows.push_back({own[i], begin, begin < end ? pivot : -1, end});
    }
  }
}

void mark_ties(const Grouping& grouping, const WindowRule& rule, bool* is_tied) {
  for (Index g = 0; g < grouping.size(); ++g) {
    const auto own = grouping[g];
    for (size_t i = 1; i < own.size(); ++i)
      is_tied[own[i]] = rule.real_times ? rule.real_times[own[i]] == rule.real_times[own[i - 1]]
                                        : rule.whole_times[own[i]] == rule.whole_times[own[i - 1]];
  }
}

std::vector<char> usable_rows(const Data& data) {
  const Index n = data.n_samples(), p = data.n_features(), k = data.n_targets(),
              step = ceil_div(4096, p + k);
  std::vector<char> is_usable(n, true);
  parallel_ranges(n, step, threads_for(16.0 * n * (p + k)), [&](Index, Index begin, Index end) {
    for (Index first = begin; first < end; first += step) {
      check_interrupt();
      const Index count = std::min(step, end - first);
      const Matrix x = data.x.middle_rows(first, count).to_matrix(),
                   y = data.y.middle_rows(first, count).to_matrix();
      const bool has_gaps =
          has_non_finite(x.data(), x.size()) || has_non_finite(y.data(), y.size());
      if (!has_gaps && data.weights.empty()) continue;
      const Matrix weights = data.entry_weights(first, count);
      if (!(weights.array() >= 0 && weights.array() < kInfinity).all() ||
          (has_gaps && (!data.omit_nan || x.array().isInf().any() || y.array().isInf().any())))
        data.check_all();
      for (Index i = 0; i < count; ++i)
        is_usable[first + i] = !(has_gaps && x.row(i).hasNaN()) &&
                               (weights.row(i).array() > 0 && !y.row(i).array().isNaN()).any();
    }
  });
  return is_usable;
}

}  // namespace ridgekit

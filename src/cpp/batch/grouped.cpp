#include "batch/grouped.hpp"

#include "batch/engine.hpp"
#include "runtime/errors.hpp"
#include "system/solve.hpp"

namespace ridgekit {
namespace {

using simd::kLanes;

// A counting sort, but for the few groups that are large.
Indices by_falling_size(const Grouping& grouping) {
  const Index size = grouping.size(), cap = std::min(grouping.starts.back(), 16 * size);
  const auto rank = [&](Index g) { return cap - std::min(std::ssize(grouping[g]), cap); };
  Indices order(size), places(cap + 2);
  for (Index g = 0; g < size; ++g) ++places[rank(g) + 1];
  std::partial_sum(places.begin(), places.end(), places.begin());
  for (Index g = 0; g < size; ++g) order[places[rank(g)]++] = g;
  std::ranges::stable_sort(std::span(order).first(places[0]), {},
                           [&](Index g) { return -std::ssize(grouping[g]); });
  return order;
}

class GroupedSource final : public ProblemSource {
 public:
  GroupedSource(const Data& data, const Grouping& grouping)
      : data_(data), grouping_(grouping), order_(by_falling_size(grouping)) {}

  Index size() const override { return grouping_.size(); }
  Index problem(Index position) const override { return order_[position]; }
  Index n_rows(Index position) const override { return std::ssize(grouping_[order_[position]]); }
  Subset data(Index position) const override {
    return Subset::of_rows(data_, grouping_[order_[position]]);
  }

  // Shorter groups, and lanes that are not in use, are filled up with zeros of weight zero.
  bool read(const Part& part, LaneChunk& chunk) const override {
    const Index p = chunk.p, width = chunk.width, n_lanes = std::ssize(part.positions);
    const bool is_ragged =
        n_lanes < kLanes || n_rows(part.positions.back()) < part.first_row + part.n_rows;
    for (Index i = 0; is_ragged && i < part.n_rows; ++i) {
      std::fill_n(&chunk.rows[i * width + 1], width - 1, simd::Vec{});
      chunk.weights[i] = simd::Vec{};
    }
    const ArrayView y = data_.y.block(0, part.first_target, data_.y.rows, chunk.k),
                    weights = data_.weights.cols > 1 ? data_.weights.column(part.first_target)
                                                     : data_.weights;
    for (Index lane = 0; lane < n_lanes; ++lane) {
      const auto picks = rows_of(part, lane);
      double* const own_weights = doubles_of(chunk.weights.data()) + lane;
      data_.x.copy_rows_to(picks, doubles_of(&chunk.rows[1]) + lane, width * kLanes, kLanes);
      y.copy_rows_to(picks, doubles_of(&chunk.rows[1 + p]) + lane, width * kLanes, kLanes);
      weights.copy_rows_to(picks, own_weights, kLanes, kLanes);
      if (is_ragged && weights.empty())
        for (size_t i = 0; i < picks.size(); ++i) own_weights[i * kLanes] = 1;
    }
    return is_ragged || !weights.empty();
  }

  void announce(const Part& part, Lookahead&) const override {
    for (Index lane = 0; lane < std::ssize(part.positions); ++lane)
      for (const ArrayView* array : {&data_.x, &data_.y, &data_.weights})
        array->fetch_rows(rows_of(part, lane));
  }

 private:
  std::span<const Index> rows_of(const Part& part, Index lane) const {
    const auto rows = grouping_[order_[part.positions[lane]]];
    const Index first = std::min(part.first_row, std::ssize(rows));
    return rows.subspan(first, std::min(part.n_rows, std::ssize(rows) - first));
  }

  const Data& data_;
  const Grouping& grouping_;
  Indices order_;
};

}  // namespace

void solve_grouped(const Data& data, const Grouping& grouping, const MemberSolver& members) {
  try {
    solve_problems(GroupedSource(data, grouping), members);
  } catch (const BadInput&) {
    check_whole(data, members.first_model);
    throw;
  }
}

}  // namespace ridgekit

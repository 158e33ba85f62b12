#include "batch/grouped.hpp"

#include "batch/engine.hpp"
#include "runtime/errors.hpp"
#include "system/solve.hpp"

namespace ridgekit {
namespace {

using simd::kLanes;

class GroupedSource final : public ProblemSource {
 public:
  GroupedSource(const Data& data, const Grouping& grouping)
      : data_(data), grouping_(grouping), order_(index_range(grouping.size())) {
    std::ranges::stable_sort(order_, {}, [&](Index g) { return -std::ssize(grouping[g]); });
  }

  Index size() const override { return grouping_.size(); }
  Index problem(Index position) const override { return order_[position]; }
  Index n_rows(Index position) const override { return std::ssize(grouping_[order_[position]]); }
  Subset data(Index position) const override {
    return Subset::of_rows(data_, grouping_[order_[position]]);
  }

  // Shorter groups are filled up with zeros of weight zero, which change no sum.
  bool read(const Chunk& chunk, LaneSums& lanes) const override {
    const Index p = data_.n_features(), width = lanes.layout.width;
    const bool is_ragged =
        n_rows(chunk.position + chunk.n_lanes - 1) < chunk.first_row + chunk.n_rows;
    for (Index i = 0; is_ragged && i < chunk.n_rows; ++i) {
      std::fill_n(&lanes.rows[i * width + 1], width - 1, simd::Vec{});
      lanes.weights[i] = simd::Vec{};
    }
    for (Index lane = 0; lane < chunk.n_lanes; ++lane) {
      const auto picks = rows_of(chunk, lane);
      double* const weights = doubles_of(lanes.weights.data()) + lane;
      data_.x.copy_rows_to(picks, doubles_of(&lanes.rows[1]) + lane, width * kLanes, kLanes);
      data_.y.copy_rows_to(picks, doubles_of(&lanes.rows[1 + p]) + lane, width * kLanes, kLanes);
      data_.weights.copy_rows_to(picks, weights, kLanes, kLanes);
      if (is_ragged && data_.weights.empty())
        for (size_t i = 0; i < picks.size(); ++i) weights[i * kLanes] = 1;
    }
    return is_ragged || !data_.weights.empty();
  }

  void announce(const Chunk& chunk, Lookahead&) const override {
    for (Index lane = 0; lane < chunk.n_lanes; ++lane)
      for (const ArrayView* array : {&data_.x, &data_.y, &data_.weights})
        array->fetch_rows(rows_of(chunk, lane));
  }

 private:
  std::span<const Index> rows_of(const Chunk& chunk, Index lane) const {
    const auto rows = grouping_[order_[chunk.position + lane]];
    const Index first = std::min(chunk.first_row, std::ssize(rows));
    return rows.subspan(first, std::min(chunk.n_rows, std::ssize(rows) - first));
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

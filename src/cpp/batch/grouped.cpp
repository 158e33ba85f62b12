#include "batch/grouped.hpp"

#include <array>

#include "batch/engine.hpp"
#include "runtime/errors.hpp"
#include "system/solve.hpp"

namespace ridgekit {
namespace {

using simd::kLanes;
using simd::Vec;

using Picks = std::array<std::span<const Index>, kLanes>;

// It makes no masked loads, which would wait for the line after a short row too.
template <class Scalar>
void gather_as(const ArrayView from, const Picks& picks, Vec* into, Index stride) {
  const bool has_long_rows = from.cols >= kLanes && from.col_stride == sizeof(Scalar);
  const Index n_common = has_long_rows ? std::ssize(picks.back()) : 0;
  for (Index i = 0; i < n_common; ++i) {
    for (Index next = 0; next < from.cols; next += kLanes) {
      const Index first = std::min(next, from.cols - kLanes);
      const char* const data = from.data + first * sizeof(Scalar);
      Vec square[kLanes];
      RIDGEKIT_UNROLL
      for (int lane = 0; lane < kLanes; ++lane)
        square[lane] = simd::load<Scalar>(data + picks[lane][i] * from.row_stride);
      simd::transpose(square);
      RIDGEKIT_UNROLL
      for (int j = 0; j < kLanes; ++j) into[i * stride + first + j] = square[j];
    }
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto rows = picks[lane].subspan(n_common);
    for (Index j = 0; j < from.cols && !rows.empty(); ++j) {
      const char* const column = from.data + j * from.col_stride;
      double* to = doubles_of(into + n_common * stride + j) + lane;
      for (const Index row : rows) {
        *to = *reinterpret_cast<const Scalar*>(column + row * from.row_stride);
        to += stride * kLanes;
      }
    }
  }
}

// Into `n_rows` rows of `stride` vectors, with zeros where a lane has fewer. The last has fewest.
void gather(const ArrayView& from, const Picks& picks, Index n_rows, Vec* into, Index stride) {
  for (Index i = std::ssize(picks.back()); i < n_rows; ++i)
    std::fill_n(into + i * stride, from.cols, Vec{});
  if (from.is_native()) return gather_as<double>(from, picks, into, stride);
  if (from.is_native<float>()) return gather_as<float>(from, picks, into, stride);
  for (int lane = 0; lane < kLanes; ++lane)
    from.copy_rows_to(picks[lane], doubles_of(into) + lane, stride * kLanes, kLanes);
}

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
    Picks picks{};
    for (size_t lane = 0; lane < part.positions.size(); ++lane) picks[lane] = rows_of(part, lane);
    const Index n = part.n_rows, width = chunk.width;
    gather(data_.x, picks, n, &chunk.rows[1], width);
    gather(data_.y.block(0, part.first_target, data_.y.rows, chunk.k), picks, n,
           &chunk.rows[1 + chunk.p], width);
    if (const ArrayView& weights = data_.weights; !weights.empty()) {
      gather(weights.column(weights.cols > 1 ? part.first_target : 0), picks, n,
             chunk.weights.data(), 1);
      return true;
    }
    if (std::ssize(picks.back()) == n) return false;
    Vec counts{};
    for (int lane = 0; lane < kLanes; ++lane) counts[lane] = picks[lane].size();
    for (Index i = 0; i < n; ++i) chunk.weights[i] = counts > double(i) ? simd::splat(1) : Vec{};
    return true;
  }

  void announce(const Part& part, Lookahead&) const override {
    // The row numbers of the groups after these lie elsewhere, and are the next to be read.
    constexpr Index kPerLine = Lookahead::kLine / sizeof(Index), kMostFetched = 16 * kPerLine;
    for (Index at = part.positions.back() + 1, end = std::min(at + kLanes, size());
         at < end && part.first_row == 0; ++at) {
      const auto rows = grouping_[order_[at]];
      for (Index i = 0; i < std::min(std::ssize(rows) + kPerLine, kMostFetched); i += kPerLine)
        __builtin_prefetch(rows.data() + i);
    }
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

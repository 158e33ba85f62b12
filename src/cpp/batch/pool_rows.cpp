#include "batch/pool_rows.hpp"

#include "linalg/product.hpp"
#include "linalg/qr.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "runtime/simd.hpp"
#include "summary/data_rows.hpp"
#include "summary/moments.hpp"

namespace ridgekit {
namespace {

using simd::kLanes;
using simd::Vec;

// In each lane, reflects the first `count` rows into a square triangle, by Householder's method.
// The rows are overwritten.
void absorb_in_lanes(Vec* rows, Index count, Index width, Vec* triangle) {
  constexpr int kColumnsAtOnce = 4;
  for (Index j = 0; j < width; ++j) {
    Vec* const pivots = triangle + j * width;
    Vec squares{};
    for (Index i = 0; i < count; ++i)
      squares = simd::fma(rows[i * width + j], rows[i * width + j], squares);
    const Vec norm = simd::sqrt(simd::fma(pivots[j], pivots[j], squares));
    const Vec image = pivots[j] > 0 ? -norm : norm, head = pivots[j] - image;
    const auto is_empty = squares < kFaintSquare;
    const Vec factor = is_empty ? Vec{} : 1 / (image * head);
    pivots[j] = is_empty ? pivots[j] : image;
    for (Index first = j + 1; first < width; first += kColumnsAtOnce) {
      simd::with_constant<kColumnsAtOnce>(width - first, [&](auto n_columns) {
        constexpr int kCount = decltype(n_columns)::value;
        Vec along[kCount];
        const auto each = [&](const auto& visit) __attribute__((always_inline)) {
          RIDGEKIT_UNROLL
          for (int c = 0; c < kCount; ++c) visit(along[c], first + c);
        };
        each([&](Vec& sum, Index c) { sum = head * pivots[c]; });
        for (Vec *row = rows, *const end = rows + count * width; row != end; row += width)
          each([&](Vec& sum, Index c) { sum = simd::fma(row[j], row[c], sum); });
        each([&](Vec& sum, Index c) { pivots[c] = simd::fma(sum *= factor, head, pivots[c]); });
        for (Vec *row = rows, *const end = rows + count * width; row != end; row += width) {
          const Vec entry = row[j];
          each([&](Vec& sum, Index c) { row[c] = simd::fma(sum, entry, row[c]); });
        }
      });
    }
  }
}

// One thread's groups, one in each lane. Their first rows start afresh, and the others go on.
class GroupReducer {
 public:
  GroupReducer(const Data& data, const Grouping& grouping, const Vector& weights, PooledRows& into)
      : data_(data),
        grouping_(grouping),
        all_weights_(weights),
        into_(into),
        width_(into.width()),
        given_(kChunk * width_),
        rows_(kChunk * width_),
        own_(width_ * width_),
        of_heads_(own_) {}

  void reduce(Index position) {
    const Index n_groups = std::ssize(into_.order), q = into_.n_varying;
    for (Index first = 0; first < size_at(position); first += kChunk) {
      if (first % (64 * kChunk) == 0) check_interrupt();
      const Index count = std::min(kChunk, size_at(position) - first);
      const bool is_last = first + count == size_at(position);
      for (Index at = is_last ? position + kLanes : position, end = std::min(at + kLanes, n_groups);
           at < end; ++at)
        for (const ArrayView* array : {&data_.x, &data_.y})
          array->fetch_rows(chunk_of(at, is_last ? 0 : first + kChunk));
      read(position, first, count);
      absorb_in_lanes(rows_.data(), count, width_, own_.data());
    }
    for (Index e = 0; e < q * width_; ++e)
      simd::store(&into_.heads[position / kStripGroups](0, e)[position % kStripGroups], own_[e]);
    absorb_in_lanes(own_.data(), q, width_, of_heads_.data());
    std::fill_n(own_.begin(), q * width_, Vec{});
  }

  void add_to(Matrix& within, Matrix& total) const {
    for (Index lane = 0; lane < kLanes; ++lane) {
      const auto of = [&](const std::vector<Vec>& triangle) {
        return ArrayView(reinterpret_cast<const double*>(triangle.data()) + lane, width_, width_,
                         width_ * kLanes, kLanes);
      };
      absorb_rows(of(own_), within);
      absorb_rows(of(of_heads_), total);
    }
  }

 private:
  static constexpr Index kChunk = 32;

  Index size_at(Index position) const { return std::ssize(grouping_[into_.order[position]]); }

  std::span<const Index> chunk_of(Index position, Index first) const {
    const auto rows = grouping_[into_.order[position]].subspan(std::min(first, size_at(position)));
    return rows.first(std::min(kChunk, std::ssize(rows)));
  }

  void read(Index position, Index first, Index count) {
    const Index p = data_.n_features(), lead = width_ - p - 1;
    Vec weights[kChunk];
    std::fill_n(weights, count, Vec{});
    for (Index lane = 0; lane < kLanes && position + lane < std::ssize(into_.order); ++lane) {
      const auto picks = chunk_of(position + lane, first);
      double* const values = reinterpret_cast<double*>(given_.data()) + lane;
      data_.x.copy_rows_to(picks, values, width_ * kLanes, kLanes);
      data_.y.copy_rows_to(picks, values + p * kLanes, width_ * kLanes, kLanes);
      for (Index i = 0; i < std::ssize(picks); ++i)
        weights[i][lane] = all_weights_.size() ? all_weights_[picks[i]] : 1;
    }
    for (Index i = 0; i < count; ++i) {
      const Vec root = all_weights_.size() ? simd::sqrt(weights[i]) : weights[i];
      Vec* const row = &rows_[i * width_];
      row[0] = root;
      for (Index j = lead; j < width_; ++j) {
        const Vec value = given_[i * width_ + (j + 1 < width_ ? into_.features[j - lead] : p)];
        row[j] = root > 0 ? root * (value - into_.origin[j]) : Vec{};
      }
    }
  }

  const Data& data_;
  const Grouping& grouping_;
  const Vector& all_weights_;  // empty if they are all 1
  PooledRows& into_;
  const Index width_;
  std::vector<Vec> given_, rows_, own_, of_heads_;
};

}  // namespace

PooledRows::PooledRows(const Data& data, const Grouping& grouping, const Indices& varying,
                       bool fit_intercept)
    : n_varying(std::ssize(varying) + fit_intercept),
      features(varying),
      order(index_range(grouping.size())),
      counts(grouping.size()) {
  const Index p = data.n_features(), width = fit_intercept + p + 1, n_groups = grouping.size();
  for (Index j = 0; j < p; ++j)
    if (std::ranges::count(varying, j) == 0) features.push_back(j);
  const Vector weights =
      data.weights.empty() && !data.omit_nan ? Vector() : DataRows(data).all_weights();
  const auto is_usable = [&](Index i) { return weights[i] > 0; };
  for (Index g = 0; g < n_groups; ++g)
    counts[g] =
        weights.size() ? std::ranges::count_if(grouping[g], is_usable) : std::ssize(grouping[g]);
  const Index n = std::reduce(counts.begin(), counts.end());
  // A bad value in a dropped row would not show in any sum.
  if (n < data.n_samples()) data.check_all();
  if (n == 0) throw NoData();
  origin.setZero(width);
  if (fit_intercept) {
    Index heaviest = 0;
    if (weights.size()) weights.maxCoeff(&heaviest);
    origin.segment(1, p) = take_columns(data.x.middle_rows(heaviest, 1).to_matrix(), features);
    origin[p + 1] = data.y(heaviest, 0);
  }
  std::ranges::stable_sort(order, {}, [&](Index g) { return -std::ssize(grouping[g]); });

  const Index n_batches = ceil_div(n_groups, kLanes),
              n_parts = std::min(n_batches, threads_for(n * width * (32.0 + width)));
  require_memory(width * (double(n_groups) * n_varying + 2.0 * n_parts * kLanes * width),
                 "the groups' factors", "let fewer columns vary");
  heads.assign(ceil_div(n_groups, kStripGroups), Strips(n_varying, width));
  within = total = Matrix::Zero(width, width);
  std::vector<GroupReducer> reducers(n_parts, GroupReducer(data, grouping, weights, *this));
  parallel_for(n_parts, n_parts, [&](Index part) {
    for (Index batch = part; batch < n_batches; batch += n_parts)
      reducers[part].reduce(batch * kLanes);
  });
  for (const GroupReducer& reducer : reducers) reducer.add_to(within, total);
  absorb_rows(within, total);
  if (!(total.squaredNorm() < kGreatestSquare)) {
    data.check_all();
    throw out_of_range("X, y or sample_weight", "too large");
  }
}

void PooledRows::transform(const Matrix& by) {
  const Index size = std::ssize(heads);
  parallel_ranges(size, 1, threads_for(double(size) * kStripGroups * n_varying * by.size()),
                  [&](Index, Index begin, Index end) {
                    for (Strips& head : std::span(heads).subspan(begin, end - begin))
                      for (Index i = 0; i < n_varying; ++i)
                        for (Index j = width() - 1; j >= i; --j) {
                          Strip sum = Strip::Zero();
                          for (Index c = i; c <= j; ++c) sum += by(c, j) * head(i, c);
                          head(i, j) = sum;
                        }
                  });
  within = product(within, by);
  total = product(total, by);
}

}  // namespace ridgekit

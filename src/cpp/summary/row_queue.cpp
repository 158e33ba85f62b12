#include "summary/row_queue.hpp"

#include "runtime/memory.hpp"
#include "runtime/simd.hpp"

namespace ridgekit {
namespace {

// Factorising and merging a chunk costs as much as summing two or three rows for each column.
constexpr Index kQueuedRowsPerColumn = 16, kQueuedRowsPerRow = 8;
// In values: enough to hide the cost of a call, and a bound on the memory.
constexpr Index kUsualQueue = 1 << 16, kLargestQueue = 1 << 22;

// Weighted squares of such values, and of their differences, are far inside a summary's range.
constexpr double kLeastModerate = 1e-60, kGreatestModerate = 1e60;

// It grows with the rows so far, so that many small accumulators stay small.
Index queue_capacity(const Moments& so_far) {
  const Index q = so_far.n_features + so_far.n_targets;
  const Index wanted = std::max(kQueuedRowsPerColumn * q, kUsualQueue / q);
  return std::min({wanted, kLargestQueue / q, kQueuedRowsPerRow * so_far.n_samples});
}

// Copies `from` to the rows of `to` from `first` on. True if every value is moderate or zero.
bool copy_moderate(const ArrayView& from, Matrix& to, Index first) {
  using namespace simd;
  double* const values = &to(first, 0);
  const Index size = from.rows * from.cols;
  if (from.is_dense_rows())
    std::memcpy(values, from.data, size * sizeof(double));
  else
    from.copy_to(values, to.cols());
  Vec faults{};
  const auto check = [&](Vec value) {
    const Vec magnitude = abs(value);
    const Vec if_not_large = magnitude < kLeastModerate ? magnitude : Vec{};
    faults += magnitude <= kGreatestModerate ? if_not_large : splat(1);
  };
  Index i = 0;
  for (; i + kLanes <= size; i += kLanes) check(load(values + i));
  check(load_first(values + i, size - i));
  return sum(faults) == 0;
}

}  // namespace

RowQueue::RowQueue(const Moments& so_far)
    : n_features_(so_far.n_features),
      n_targets_(so_far.n_targets),
      capacity_(queue_capacity(so_far)) {}

bool RowQueue::push(const Data& chunk) {
  const Index n = chunk.n_samples();
  if (n == 0 || n > std::min(capacity_ / 2, capacity_ - size_) || chunk.x.lazy ||
      chunk.x.cols != n_features_ || chunk.y.cols != n_targets_)
    return false;
  if (weights_.size() == 0) {
    x_ = uninitialised(capacity_, n_features_);
    y_ = uninitialised(capacity_, n_targets_);
    weights_.resize(capacity_, 1);
  }
  if (!copy_moderate(chunk.x, x_, size_) || !copy_moderate(chunk.y, y_, size_)) return false;
  auto weights = Vector::Map(&weights_(size_, 0), n);
  if (chunk.weights.empty()) {
    weights.setOnes();
    n_samples_ += n;
  } else {
    if (!copy_moderate(chunk.weights, weights_, size_) || weights.minCoeff() < 0) return false;
    n_samples_ += (weights.array() > 0).count();
    is_weighted_ = true;
  }
  size_ += n;
  return true;
}

Data RowQueue::rows() const {
  return {x_.topRows(size_), y_.topRows(size_),
          is_weighted_ ? ArrayView(weights_.topRows(size_)) : ArrayView()};
}

}  // namespace ridgekit

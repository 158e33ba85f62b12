#include "linalg/tridiagonal.hpp"

#include "linalg/product.hpp"
#include "linalg/row_operations.hpp"
#include "linalg/triangular.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "runtime/stage.hpp"

namespace ridgekit {
namespace {

using simd::kLanes;
using simd::Vec;

constexpr Index kGroup = 48;
constexpr int kBand = kLanes == 8 ? 4 : 2;  // rows per sweep; divides kLanes

struct SweepVectors {
  const double *v, *w;  // the pending update is A -= v w' + w v'
  const double* next;   // the next reflection, zero before its first entry
};

// Updates rows i to i + kBand - 1 and adds their share of A * next to `image`, in one pass. The
// square on the diagonal, one vector wide, is kept whole so that every access is aligned.
void sweep_band(Matrix& a, Index i, SweepVectors vectors, double* image) {
  const Index size = a.cols(), square = i / kLanes * kLanes;
  double* const rows = &a(i, 0);
  Vec v_i[kBand], w_i[kBand], next_i[kBand], sums[kBand] = {};
  RIDGEKIT_UNROLL
  for (int r = 0; r < kBand; ++r) {
    v_i[r] = simd::splat(-vectors.v[i + r]);
    w_i[r] = simd::splat(-vectors.w[i + r]);
    next_i[r] = simd::splat(vectors.next[i + r]);
  }
  for (Index j = square; j < size; j += kLanes) {
    const Vec v = simd::load(vectors.v + j), w = simd::load(vectors.w + j),
              next = simd::load(vectors.next + j);
    Vec mirrored = simd::load(image + j);
    RIDGEKIT_UNROLL
    for (int r = 0; r < kBand; ++r) {
      double* const at = rows + r * size + j;
      const Vec value = simd::fma(v_i[r], w, simd::fma(w_i[r], v, simd::load(at)));
      simd::store(at, value);
      sums[r] = simd::fma(value, next, sums[r]);
      mirrored = simd::fma(value, next_i[r], mirrored);
    }
    if (j > square) simd::store(image + j, mirrored);
  }
  RIDGEKIT_UNROLL
  for (int r = 0; r < kBand; ++r) image[i + r] += simd::sum(sums[r]);
}

}  // namespace

Tridiagonal::Tridiagonal(Matrix matrix) {
  const Index p = matrix.rows(), size = simd::padded(p);
  Matrix a = uninitialised(size, size);
  parallel_ranges(size, kLanes, threads_for(8.0 * p * p), [&](Index, Index begin, Index end) {
    for (Index i = begin; i < end; ++i) {
      const Index square = i / kLanes * kLanes;
      a.row(i).tail(size - square).setZero();
      if (i >= p) continue;
      for (Index j = square; j < i; ++j) a(i, j) = matrix(j, i);
      a.row(i).segment(i, p - i) = matrix.row(i).tail(p - i);
    }
  });
  reflections_ = std::move(matrix);
  diagonal_.resize(p);
  off_diagonal_.setZero(p);
  Vector tau = Vector::Zero(p), v = Vector::Zero(size), w = v, next = v;
  const Index most_threads = threads_for(4.0 * p * p);
  Matrix images(most_threads, size + 2 * 8);  // padded so that threads share no cache line
  Stage stage("spectrum", p);
  for (Index j = 0; j < p; ++j, stage.advance()) {
    if (j % 16 == 15) check_interrupt();
    const Index rest = p - j - 1;
    diagonal_[j] = a(j, j) - 2 * v[j] * w[j];
    next.setZero();
    auto tail = next.segment(j + 1, rest);
    tail = a.row(j).segment(j + 1, rest) - v[j] * w.segment(j + 1, rest) -
           w[j] * v.segment(j + 1, rest);
    if (rest > 0) {
      const Reflection reflection(tail[0], dot(tail.data() + 1, tail.data() + 1, rest - 1));
      tail *= reflection.tail_scale;
      tail[0] = reflection.tau != 0;
      off_diagonal_[j] = reflection.image;
      tau[j] = reflection.tau;
    }
    reflections_.row(j) = next.head(p);

    // Threads keep the same rows from step to step, and so keep them in their own caches.
    const Index n_parts = std::min(most_threads, threads_for(8.0 * rest * rest));
    parallel_for(n_parts, n_parts, [&](Index part) {
      images.row(part).setZero();
      // Back and forth, so that each sweep starts on the rows that the last one left in cache.
      const Index first = (j + 1) / kBand, last = (p - 1) / kBand;
      for (Index band = first; band <= last; ++band)
        if (const Index i = kBand * (j % 2 ? first + last - band : band); i / 16 % n_parts == part)
          sweep_band(a, i, {v.data(), w.data(), next.data()}, &images(part, 0));
    });
    v = next;
    w = images.row(0).head(size);
    for (Index part = 1; part < n_parts; ++part) w += images.row(part).head(size);
    w.head(j + 1).setZero();
    w *= tau[j];
    w -= 0.5 * tau[j] * w.dot(v) * v;
  }
  gather_reflections(tau);
  least_ = eigenvalue(0);
  greatest_ = p > 1 ? eigenvalue(p - 1) : diagonal_[0];
}

void Tridiagonal::gather_reflections(const Vector& tau) {
  const Index p = tau.size();
  for (Index first = 0; first < p; first += kGroup) {
    const auto v = reflections_.block(first, first, std::min(kGroup, p - first), p - first);
    Matrix group = product(v, v.transpose());
    for (Index i = 0; i < group.rows(); ++i) group(i, i) = tau[first + i] ? 1 / tau[first + i] : 1;
    groups_.push_back(std::move(group));
  }
}

void Tridiagonal::rotate(bool transposed, MatrixRef columns) const {
  const Index p = diagonal_.size(), n_groups = std::ssize(groups_);
  for (Index step = 0; step < n_groups; ++step) {
    const Index g = transposed ? step : n_groups - 1 - step, first = g * kGroup;
    const auto v = reflections_.block(first, first, groups_[g].rows(), p - first);
    Matrix amounts = product(v, columns.bottomRows(p - first));
    (transposed ? solve_upper_transposed : solve_upper)(groups_[g], amounts);
    add_product(-1, v.transpose(), amounts, columns.bottomRows(p - first));
  }
}

// Bisection on the number of negative pivots of T - x I.
double Tridiagonal::eigenvalue(Index position) const {
  constexpr double kRelativeWidth = 1e-2;  // it serves only to estimate a condition number
  const double radius = diagonal_.cwiseAbs().maxCoeff() + 2 * off_diagonal_.cwiseAbs().maxCoeff();
  double low = -radius, high = radius;
  while (high - low > std::max(kRelativeWidth * std::abs(low), kEpsilon * radius)) {
    const double middle = (low + high) / 2;
    Index n_below = 0;
    double passed = 0;
    for (Index i = 0; i < diagonal_.size(); ++i) {
      double pivot = diagonal_[i] - middle - passed;
      if (pivot == 0) pivot = -kEpsilon * radius;
      n_below += pivot < 0;
      passed = off_diagonal_[i] * (off_diagonal_[i] / pivot);
    }
    (n_below > position ? high : low) = middle;
  }
  return position == 0 ? low : high;
}

void Tridiagonal::solve(const Vector& identity, const Vector& multiple, MatrixRef all) const {
  const Index p = diagonal_.size(), n_threads = threads_for(double(p) * p * all.cols());
  const Index width = simd::padded(even_step(all.cols(), 240, n_threads));
  parallel_blocks(all.cols(), width, n_threads, [&](Index first, Index count) {
    Matrix x = all.middleCols(first, count), ratios(p, count);
    const Vector a = identity.segment(first, count), b = multiple.segment(first, count);
    rotate(true, x);
    Vector pivots = a + b * diagonal_[0];
    for (Index i = 0; i < p; ++i) {
      x.row(i).array() /= pivots.array();
      if (i + 1 == p) break;
      ratios.row(i) = (b * off_diagonal_[i]).cwiseQuotient(pivots);
      x.row(i + 1) -= off_diagonal_[i] * b.cwiseProduct(x.row(i));
      pivots = a + b * diagonal_[i + 1] - off_diagonal_[i] * b.cwiseProduct(ratios.row(i));
    }
    for (Index i = p - 2; i >= 0; --i) x.row(i) -= ratios.row(i).cwiseProduct(x.row(i + 1));
    rotate(false, x);
    all.middleCols(first, count) = x;
  });
}

Eigensystem Tridiagonal::eigensystem() const {
  Eigensystem system = tridiagonal_eigensystem(diagonal_, off_diagonal_);
  rotate(false, system.vectors);
  return system;
}

Eigensystem Tridiagonal::eigensystem(Matrix columns) const {
  rotate(true, columns);
  return tridiagonal_eigensystem(diagonal_, off_diagonal_, &columns);
}

}  // namespace ridgekit

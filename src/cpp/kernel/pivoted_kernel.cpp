#include "kernel/pivoted_kernel.hpp"

#include "linalg/product.hpp"
#include "linalg/row_operations.hpp"
#include "linalg/triangular.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

// A factor with more values than this leaves the cache, so each pass should serve many pivots.
constexpr Index kMostCachedValues = 1 << 19;
// The pivots of a block come from this many candidates, and keep this share of the greatest, which
// bounds the growth of rounding.
constexpr Index kPivotCandidates = 256;
constexpr double kLeastPivotShare = 0.1;
// So much of a block stays in the cache from its product to its squares.
constexpr Index kCachedColumns = 960;

}  // namespace

PivotedFactor::PivotedFactor(const ArrayView& kernel, Vector diagonal, const Vector& roots,
                             Index most_rows)
    : remaining(std::move(diagonal)),
      kernel_(kernel),
      roots_(roots),
      rows_(uninitialised(most_rows, kernel.rows)) {
  remaining.array() *= roots.array().square();
  largest = remaining.cwiseAbs().maxCoeff();
  trace = remaining.cwiseAbs().sum();
}

bool PivotedFactor::grow(double tolerance, Index most) {
  Index pivot;
  const Index rank = std::ssize(pivots);
  if (rank == rows_.rows() || !(remaining.maxCoeff(&pivot) > tolerance)) return false;
  check_interrupt();
  most = std::min(most, rows_.rows() - rank);
  if (most == 1 || rank * kernel_.rows <= kMostCachedValues || kernel_.rows < kPivotCandidates)
    add_row(pivot);
  else
    add_block(std::max(tolerance, kLeastPivotShare * remaining[pivot]), most);
  return true;
}

void PivotedFactor::read_row(Index pivot, Index place, Index begin, Index end) {
  auto row = rows_.row(place).segment(begin, end - begin);
  kernel_.block(pivot, begin, 1, end - begin).copy_to(row.data(), kernel_.rows);
  row.array() *= roots_[pivot] * roots_.segment(begin, end - begin).array();
}

void PivotedFactor::add_row(Index pivot) {
  const Index rank = std::ssize(pivots), n = kernel_.rows;
  const double scale = 1 / std::sqrt(remaining[pivot]);
  const Vector amounts = rows_.col(pivot).head(rank);
  parallel_ranges(n, 64, threads_for(8.0 * n * (rank + 16)), [&](Index, Index begin, Index end) {
    read_row(pivot, rank, begin, end);
    auto row = rows_.row(rank).segment(begin, end - begin);
    for (Index first = 0; first < rank; first += 8)
      subtract_combination(amounts.data() + first, 1, &rows_(first, begin), n,
                           std::min<Index>(8, rank - first), end - begin, 1, row.data());
    row *= scale;
    remaining.segment(begin, end - begin) -= row.cwiseAbs2();
  });
  remaining[pivot] = 0;
  pivots.push_back(pivot);
}

// The factorisation first runs on the candidates' columns alone, to choose the pivots.
void PivotedFactor::add_block(double least, Index most) {
  const Index rank = std::ssize(pivots), n = kernel_.rows;
  Indices candidates;
  for (Index i = 0; i < n; ++i)
    if (remaining[i] > least) candidates.push_back(i);
  // Spread over all that may serve, since the very greatest tend to be neighbours.
  if (const Index count = std::ssize(candidates); count > kPivotCandidates) {
    for (Index c = 0; c < kPivotCandidates; ++c)
      candidates[c] = candidates[c * count / kPivotCandidates];
    candidates.resize(kPivotCandidates);
    remaining.maxCoeff(&candidates[0]);
  }
  const Index width = std::ssize(candidates);
  Matrix own(rank + most, width);
  own.topRows(rank) = take_columns(rows_.topRows(rank), candidates);
  Vector left = take_columns(remaining, candidates);
  Indices chosen;
  for (Index c, place = rank; place < rank + most && left.maxCoeff(&c) > least; ++place) {
    parallel_ranges(n, 64, threads_for(128.0 * n), [&](Index, Index begin, Index end) {
      read_row(candidates[c], place, begin, end);
    });
    own.row(place) = take_columns(rows_.row(place), candidates);
    subtract_combination(own.data() + c, width, own.data(), width, place, width,
                         1 / std::sqrt(left[c]), &own(place, 0));
    own(place, c) = std::sqrt(left[c]);
    left -= own.row(place).cwiseAbs2();
    left[c] = 0;
    chosen.push_back(c);
    pivots.push_back(candidates[c]);
  }
  const Index count = std::ssize(chosen);
  const Matrix columns = take_columns(own.topRows(rank + count), chosen),
               amounts = transpose_of(columns.topRows(rank));
  parallel_blocks(n, kCachedColumns, threads_for(16.0 * n * rank), [&](Index begin, Index size) {
    auto block = rows_.block(rank, begin, count, size);
    add_product(-1, amounts, rows_.block(0, begin, rank, size), block);
    solve_upper_transposed(columns.bottomRows(count), block);
    remaining.segment(begin, size) -= column_sums(block.cwiseAbs2());
  });
  for (const Index c : chosen) remaining[candidates[c]] = 0;
}

}  // namespace ridgekit

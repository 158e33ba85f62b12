#include "linalg/jacobi.hpp"

#include "linalg/product.hpp"
#include "linalg/row_operations.hpp"
#include "linalg/tridiagonal.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

constexpr int kMostSweeps = 60;  // convergence is quadratic, and takes about ten
// Beyond this, 1 is lost beside the square, which might also overflow.
constexpr double kHugeRatio = 1e100;
// Fewer rows than this finish their sweeps sooner than their eigenvectors are found.
constexpr Index kMostRowsForSweepsAlone = 48;
// A Gram matrix outside this range may have underflowed or overflowed.
constexpr double kLeastGramScale = 1e-280, kGreatestGramScale = 1e280;

void rotate_pair(double cosine, double sine, Index size, double* a, double* b) {
  using namespace simd;
  for (Index i = 0; i < size; i += kLanes) {
    const Index count = std::min<Index>(kLanes, size - i);
    const Vec x = load_first(a + i, count), y = load_first(b + i, count);
    store_first(a + i, fma(splat(cosine), x, -sine * y), count);
    store_first(b + i, fma(splat(cosine), y, sine * x), count);
  }
}

}  // namespace

void orthogonalise_rows(MatrixRef rows, Index width) {
  const Index n = rows.rows(), seats = round_up(n, 2);
  const double tolerance = kEpsilon * std::sqrt(double(width));
  const Index n_threads = threads_for(8.0 * n * rows.cols());
  Vector squares(n);
  Indices n_rotated(n_threads, 1);
  const auto meet = [&](Index i, Index j) {
    const double overlap = dot(&rows(i, 0), &rows(j, 0), width);
    if (!(std::abs(overlap) > tolerance * std::sqrt(squares[i]) * std::sqrt(squares[j])))
      return false;
    const double ratio = (squares[j] - squares[i]) / (2 * overlap), size = std::abs(ratio);
    const double tangent =
        std::copysign(1 / (size + (size < kHugeRatio ? std::sqrt(1 + size * size) : size)), ratio);
    const double cosine = 1 / std::sqrt(1 + tangent * tangent);
    rotate_pair(cosine, cosine * tangent, rows.cols(), &rows(i, 0), &rows(j, 0));
    for (const auto& [row, change] : {std::pair{i, -tangent * overlap}, {j, tangent * overlap}})
      squares[row] = change > -0.5 * squares[row] ? squares[row] + change
                                                  : dot(&rows(row, 0), &rows(row, 0), width);
    return true;
  };
  for (int sweep = 0; sweep < kMostSweeps && std::ranges::max(n_rotated) > 0; ++sweep) {
    std::ranges::fill(n_rotated, 0);
    squares = rows.leftCols(width).rowwise().squaredNorm();
    // A round-robin tournament: the pairs of a round are disjoint.
    for (Index round = 0; round + 1 < seats; ++round) {
      if (n > 32) check_interrupt();
      parallel_ranges(seats / 2, 1, n_threads, [&](Index part, Index begin, Index end) {
        Index count = 0;
        for (Index pair = begin; pair < end; ++pair) {
          const Index i = (round + pair) % (seats - 1),
                      j = pair == 0 ? seats - 1 : (round + seats - 1 - pair) % (seats - 1);
          if (j < n) count += meet(i, j);
        }
        n_rotated[part] += count;
      });
    }
  }
}

void nearly_orthogonalise_rows(MatrixRef rows, Index width, double limit) {
  if (rows.rows() <= kMostRowsForSweepsAlone) return;
  Matrix gram = zeros(rows.rows(), rows.rows());
  add_product(1, rows.leftCols(width), rows.leftCols(width).transpose(), gram, Part::upper);
  const double scale = gram.diagonal().maxCoeff();
  if (!(scale > kLeastGramScale && scale < kGreatestGramScale)) return;
  const Tridiagonal form(gram / scale);
  if (limit < kInfinity && form.greatest_eigenvalue() > limit * form.least_eigenvalue()) return;
  rows = product(form.eigensystem().vectors.transpose(), rows);
}

}  // namespace ridgekit

// Cuppen's divide and conquer. Cutting an off-diagonal entry leaves two tridiagonal matrices and a
// term of rank one, so the halves' eigenvectors need only be mixed by those of D + z z'.
#include "linalg/eigensystem.hpp"

#include <Eigen/Eigenvalues>
#include <bit>

#include "linalg/product.hpp"
#include "linalg/secular.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

// Up to this side, QR iteration is quicker than another cut.
constexpr Index kLargestLeaf = 16;
// A change this small to a matrix whose entries are below 2 is no more than its rounding.
constexpr double kNegligibleCoupling = 2 * kEpsilon;

BadInput no_convergence() { return BadInput("the eigenvalues did not converge; rescale X"); }

// A block on the diagonal: its eigenvalues in any order, and an eigenvector in each row.
struct DiagonalBlock {
  Eigen::Ref<Vector> values;
  MatrixRef rows;
  // Then a row has only its vector's first and last entries, and its products with some columns.
  bool is_projected;
};

// `values` holds the diagonal at first.
void solve_leaf(DiagonalBlock block, const Vector& off_diagonal) {
  Eigen::SelfAdjointEigenSolver<Eigen::MatrixXd> solver;
  solver.computeFromTridiagonal(block.values.transpose(), off_diagonal.transpose());
  if (solver.info() != Eigen::Success) throw no_convergence();
  block.values = solver.eigenvalues().transpose();
  if (!block.is_projected) {
    block.rows = solver.eigenvectors().transpose();
    return;
  }
  block.rows(0, 0) = block.rows(block.rows.rows() - 1, 1) = 1;
  block.rows = product(solver.eigenvectors().transpose(), block.rows);
}

Indices rising_order(Eigen::Ref<const Vector> values) {
  Indices order = index_range(values.size());
  std::ranges::sort(order, {}, [&](Index i) { return std::pair(values[i], i); });
  return order;
}

// Where a row is not zero. The products skip the other half.
enum class Halves { first, both, second };

// The rows that z still couples, by rising value. The others are eigenvectors already: those where
// z is negligible, and one of each pair of close values, after a rotation that clears its z.
Indices deflate(DiagonalBlock block, Vector& z, std::vector<Halves>& halves) {
  auto& values = block.values;
  const double length = z.norm();
  Indices coupled;
  for (const Index i : rising_order(values)) {
    if (length * std::abs(z[i]) <= kNegligibleCoupling) continue;
    if (!coupled.empty()) {
      const Index last = coupled.back();
      const double gap = values[i] - values[last], square = z[i] * z[i] + z[last] * z[last];
      if (std::abs(gap * z[i] * z[last]) <= kNegligibleCoupling * square) {
        const double radius = std::sqrt(square), sine = z[last] / radius;
        block.rows.applyOnTheLeft(last, i, Eigen::JacobiRotation<double>(z[i] / radius, -sine));
        const double shift = sine * sine * gap;
        values[i] = std::max(values[i] - shift, values[last]);
        values[last] += shift;
        z[i] = radius;
        if (halves[i] != halves[last]) halves[i] = Halves::both;
        coupled.pop_back();
      }
    }
    coupled.push_back(i);
  }
  return coupled;
}

// Joins the solved halves of a block, which was cut at the entry `link` before row `cut`.
void join_halves(DiagonalBlock block, Index cut, double link) {
  const Index size = block.values.size(), rest = size - cut;
  const double root = std::sqrt(std::abs(link));
  Vector z(size);
  auto last_of_first = block.rows.col(block.is_projected ? 1 : cut - 1).head(cut);
  auto first_of_second = block.rows.col(block.is_projected ? 0 : cut).tail(rest);
  z.head(cut) = root * last_of_first.transpose();
  z.tail(rest) = std::copysign(root, link) * first_of_second.transpose();
  if (block.is_projected) {
    last_of_first.setZero();
    first_of_second.setZero();
  }
  std::vector<Halves> halves(size, Halves::second);
  std::fill_n(halves.begin(), cut, Halves::first);
  const Indices coupled = deflate(block, z, halves);
  const Index count = std::ssize(coupled);
  if (count == 0) return;

  Indices order = index_range(count), sources(count);
  std::ranges::sort(order, {}, [&](Index c) { return std::pair(halves[coupled[c]], c); });
  std::ranges::transform(order, sources.begin(), [&](Index c) { return coupled[c]; });
  const RankOneEigensystem mixing =
      rank_one_eigensystem(take_columns(block.values, coupled), take_columns(z, coupled), order);
  const auto n_outside = [&](Halves half) {
    return std::ranges::count_if(coupled, [&](Index i) { return halves[i] != half; });
  };
  // A projected row has no half of zeros to skip, so all of it counts as the left one.
  const Index n_left = block.is_projected ? count : n_outside(Halves::second),
              n_right = block.is_projected ? 0 : n_outside(Halves::first);
  const Index width = block.rows.cols(), split = block.is_projected ? width : cut;
  const Matrix left = take_rows(block.rows.leftCols(split), std::span(sources).first(n_left)),
               right =
                   take_rows(block.rows.rightCols(width - split), std::span(sources).last(n_right));

  // The new eigenvectors take the top rows, so finished ones move from there to the places freed.
  std::ranges::sort(sources);
  for (Index i = 0, freed = count; i < count; ++i) {
    if (std::ranges::binary_search(sources, i)) continue;
    block.rows.row(sources[--freed]) = block.rows.row(i);
    block.values[sources[freed]] = block.values[i];
  }
  block.values.head(count) = mixing.values;
  auto top = block.rows.topRows(count);
  top.setZero();
  add_product(1, mixing.rows.leftCols(n_left), left, top.leftCols(split));
  add_product(1, mixing.rows.rightCols(n_right), right, top.rightCols(width - split));
}

// Overwrites the diagonal with the eigenvalues, in any order, and returns their vectors as rows.
Matrix divide_and_conquer(Vector& diagonal, const Vector& links, const Matrix* columns) {
  const Index size = diagonal.size();
  const Index n_leaves = std::bit_ceil(static_cast<size_t>(ceil_div(size, kLargestLeaf)));
  const auto edge = [&](Index leaf) { return size * leaf / n_leaves; };
  for (Index leaf = 1; leaf < n_leaves; ++leaf)
    diagonal.segment(edge(leaf) - 1, 2).array() -= std::abs(links[edge(leaf) - 1]);
  Matrix rows = zeros(size, columns ? 2 + columns->cols() : size);
  if (columns) rows.rightCols(columns->cols()) = *columns;
  for (Index span = 1; span <= n_leaves; span *= 2) {
    // Threads take whole blocks while there are enough, and then share the work within each.
    const Index n_blocks = n_leaves / span, n_threads = threads_for(2000.0 * size * span);
    parallel_for(n_blocks, n_blocks >= n_threads ? n_threads : 1, [&](Index b) {
      check_interrupt();
      const Index first = edge(b * span), side = edge((b + 1) * span) - first;
      const DiagonalBlock block{
          diagonal.segment(first, side),
          columns ? rows.block(first, 0, side, rows.cols()) : rows.block(first, first, side, side),
          columns != nullptr};
      if (span == 1) return solve_leaf(block, links.segment(first, side - 1));
      const Index cut = edge(b * span + span / 2);
      join_halves(block, cut - first, links[cut - 1]);
    });
  }
  return rows;
}

}  // namespace

Eigensystem tridiagonal_eigensystem(Vector diagonal, Vector off_diagonal, const Matrix* columns) {
  const Index size = diagonal.size(), width = columns ? columns->cols() : size;
  require_memory(3.0 * size * size, "the eigenvectors", "use fewer features or at most two alphas");
  off_diagonal[size - 1] = 0;
  if (!diagonal.allFinite() || !off_diagonal.allFinite()) throw no_convergence();
  // A power of two brings the greatest entry between 1 and 2, exactly.
  const double greatest =
      std::max({diagonal.cwiseAbs().maxCoeff(), off_diagonal.cwiseAbs().maxCoeff(),
                std::numeric_limits<double>::min()});
  const double scale = std::ldexp(1.0, std::ilogb(greatest));
  diagonal /= scale;
  off_diagonal /= scale;
  // QR iteration can stall on entries whose squares underflow.
  for (double& link : off_diagonal)
    if (std::abs(link) < kEpsilon * kEpsilon) link = 0;

  const Matrix rows = divide_and_conquer(diagonal, off_diagonal, columns);
  const Indices order = rising_order(diagonal);
  Eigensystem system{scale * take_columns(diagonal, order), uninitialised(width, size)};
  ArrayView(rows.rightCols(width)).copy_rows_to(order, system.vectors.data(), 1, size);
  return system;
}

}  // namespace ridgekit

#include "linalg/cholesky.hpp"

#include "linalg/product.hpp"
#include "linalg/row_operations.hpp"
#include "linalg/tile.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "runtime/stage.hpp"

namespace ridgekit {
namespace {

constexpr Index kUnblockedCholesky = 48;
constexpr Index kCholeskyPanel = 240;

// Far below the rounding of a unit diagonal in float32. Products of smaller entries would come near
// underflow, where arithmetic is very slow.
constexpr float kLeastFloatEntry = 0x1p-40f;

template <class Scalar>
bool cholesky_unblocked(Eigen::Ref<MatrixOf<Scalar>> a) {
  for (Index j = 0; j < a.rows(); ++j) {
    double pivot = a(j, j);
    for (Index i = 0; i < j; ++i) pivot -= a(i, j) * a(i, j);
    if (!(pivot > 0)) return false;
    a(j, j) = static_cast<Scalar>(std::sqrt(pivot));
    subtract_combination(a.data() + j, a.outerStride(), a.data() + j + 1, a.outerStride(), j,
                         a.rows() - j - 1, 1 / a(j, j), &a(j, j) + 1);
  }
  return true;
}

void solve_panel(ConstMatrixRef pivots, MatrixRef panel) { solve_upper_transposed(pivots, panel); }

void drop_faint_entries(FloatMatrixRef block) {
  using Register = simd::Register<float>;
  const auto kept = [](auto values) {
    return ((values < kLeastFloatEntry) & (values > -kLeastFloatEntry)) ? decltype(values){}
                                                                        : values;
  };
  for (Index i = 0; i < block.rows(); ++i) {
    float *at = &block(i, 0), *const end = at + block.cols();
    for (; at + kLanesOf<float> <= end; at += kLanesOf<float>) {
      const Register values = kept(simd::load_unconverted<Register>(at));
      std::memcpy(at, &values, sizeof values);
    }
    for (; at < end; ++at) *at = kept(*at);
  }
}

void solve_panel(ConstFloatMatrixRef pivots, FloatMatrixRef panel) {
  constexpr Index kWidth = 4 * kTileColsOf<float>;
  const Index n_threads = threads_for(0.5 * pivots.size() * panel.cols());
  parallel_for(ceil_div(panel.cols(), kWidth), n_threads, [&](Index task) {
    auto strip = panel.middleCols(task * kWidth, std::min(kWidth, panel.cols() - task * kWidth));
    drop_faint_entries(strip);
    solve_float_transposed(pivots, strip);
    drop_faint_entries(strip);
  });
}

template <class Scalar>
bool cholesky_blocked(Eigen::Ref<MatrixOf<Scalar>> a) {
  const Index p = a.rows();
  if (p <= kUnblockedCholesky) return cholesky_unblocked<Scalar>(a);
  const Index step = std::min(kCholeskyPanel, round_up(p / 2, kTileColsOf<Scalar>));
  Stage stage("factor", p);
  for (Index first = 0; first < p; first += step, stage.advance(step)) {
    const Index size = std::min(step, p - first), next = first + size, rest = p - next;
    auto pivots = a.block(first, first, size, size);
    if (!cholesky_blocked<Scalar>(pivots)) return false;
    if (rest == 0) break;
    auto panel = a.block(first, next, size, rest);
    solve_panel(pivots, panel);
    add_product(-1, panel.transpose(), panel, a.block(next, next, rest, rest), Part::upper);
  }
  return true;
}

}  // namespace

bool cholesky(MatrixRef a) { return cholesky_blocked<double>(a); }

bool cholesky(FloatMatrixRef a) { return cholesky_blocked<float>(a); }

double scaled_norm(ConstMatrixRef a, const Vector& scales) {
  const Index p = a.rows();
  const Vector inverse = scales.cwiseInverse();
  Vector above = Vector::Zero(p);
  double largest = 1;
  for (Index i = 0; i < p; ++i) {
    const auto sizes = a.row(i).tail(p - i).cwiseAbs();
    largest = std::max(largest, (above[i] + sizes.dot(inverse.tail(p - i))) * inverse[i]);
    above.tail(p - i) += inverse[i] * sizes;
  }
  return largest;
}

double cholesky_with_condition(MatrixRef a, const Vector& scales, double harmless) {
  const double norm = scaled_norm(a, scales);
  return cholesky(a) ? norm * scaled_inverse_norm(a, scales, harmless / norm) : kInfinity;
}

Matrix pivoted_cholesky(ConstMatrixRef a, double tolerance) {
  const Index p = a.rows();
  Matrix root = uninitialised(p, p);
  Vector remaining = a.diagonal();
  Indices pivots;
  for (Index rank = 0, pivot; rank < p && remaining.maxCoeff(&pivot) > tolerance; ++rank) {
    if (p > 64) check_interrupt();
    root.row(rank) = a.row(pivot);
    subtract_combination(root.data() + pivot, p, root.data(), p, rank, p,
                         1 / std::sqrt(remaining[pivot]), &root(rank, 0));
    for (const Index earlier : pivots) root(rank, earlier) = 0;
    remaining -= root.row(rank).cwiseAbs2();
    remaining[pivot] = 0;
    pivots.push_back(pivot);
  }
  root.conservativeResize(std::ssize(pivots), p);
  return root;
}

void zero_below_diagonal(MatrixRef matrix) {
  for (Index i = 1; i < matrix.rows(); ++i)
    std::fill_n(&matrix(i, 0), std::min(i, matrix.cols()), 0.0);
}

}  // namespace ridgekit

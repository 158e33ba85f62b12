#include "linalg/triangular.hpp"

#include "linalg/product.hpp"
#include "linalg/row_operations.hpp"
#include "linalg/tile.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

constexpr Index kUnblockedSize = 24;
// A smaller block takes too little time to be worth a look at the clock.
constexpr Index kLeastInterruptedSize = 256;
// Up to this many rows of one strip stay in the second-level cache.
constexpr Index kMostStreamedSize = 2048;
constexpr Index kStripTiles = 10;
// With few columns, vectors run along this many rows of R, if they are long, and threads share
// them.
constexpr Index kThinRows = 192, kLeastThinSize = 512;

enum class Side { plain, transposed };

template <class Scalar>
void substitute_vector(Eigen::Ref<const MatrixOf<Scalar>> r, Side side, Scalar* x) {
  const Index p = r.rows();
  if (p > kUnblockedSize) {
    auto column = Eigen::VectorX<Scalar>::Map(x, p);
    if (side == Side::plain) return r.template triangularView<Eigen::Upper>().solveInPlace(column);
    return r.transpose().template triangularView<Eigen::Lower>().solveInPlace(column);
  }
  // Scalars, since a vector load just after a scalar store to it stalls.
  for (Index step = 0; step < p; ++step) {
    const Index i = side == Side::transposed ? step : p - 1 - step;
    const Scalar inverse = 1 / r(i, i);
    Scalar value = x[i];
    if (side == Side::transposed)
      for (Index j = 0; j < i; ++j) value -= r(j, i) * x[j];
    else
      for (Index j = p - 1; j > i; --j) value -= r(i, j) * x[j];
    x[i] = value * inverse;
  }
}

template <class Scalar>
void substitute_blocks(Eigen::Ref<const MatrixOf<Scalar>> r, Side side,
                       Eigen::Ref<MatrixOf<Scalar>> b) {
  const Index p = r.rows();
  if (p <= kUnblockedSize) {
    for (Index step = 0; step < p; ++step) {
      const Index i = side == Side::transposed ? step : p - 1 - step;
      if (side == Side::transposed)
        subtract_combination(r.data() + i, r.outerStride(), b.data(), b.outerStride(), step,
                             b.cols(), 1 / r(i, i), &b(i, 0));
      else
        subtract_combination(r.data() + i * r.outerStride() + i + 1, 1,
                             b.data() + (i + 1) * b.outerStride(), b.outerStride(), step, b.cols(),
                             1 / r(i, i), &b(i, 0));
    }
    return;
  }
  if (p >= kLeastInterruptedSize) check_interrupt();
  // One strip of columns uses each entry of R once, so R' is read along a few rows at a time.
  const bool is_strip = side == Side::transposed && b.cols() <= kTileColsOf<Scalar>;
  const bool is_thin = is_strip && std::is_same_v<Scalar, double> && b.cols() <= 2 * kTileRows &&
                       p >= kThinRows + kLeastThinSize;
  const Index head = is_thin                              ? kThinRows
                     : is_strip && p <= kMostStreamedSize ? kUnblockedSize
                                                          : round_up(p / 2, kTileRows),
              tail = p - head;
  const auto corner = r.block(0, head, head, tail);
  if (side == Side::transposed) {
    substitute_blocks<Scalar>(r.block(0, 0, head, head), side, b.topRows(head));
    if (is_thin)
      b.bottomRows(tail) -=
          transpose_of(product(b.topRows(head).transpose(), corner)).template cast<Scalar>();
    else
      add_product(-1, corner.transpose(), b.topRows(head), b.bottomRows(tail));
    substitute_blocks<Scalar>(r.block(head, head, tail, tail), side, b.bottomRows(tail));
  } else {
    substitute_blocks<Scalar>(r.block(head, head, tail, tail), side, b.bottomRows(tail));
    add_product(-1, corner, b.bottomRows(tail), b.topRows(head));
    substitute_blocks<Scalar>(r.block(0, 0, head, head), side, b.topRows(head));
  }
}

template <class Scalar>
void substitute(Eigen::Ref<const MatrixOf<Scalar>> r, Side side, Eigen::Ref<MatrixOf<Scalar>> b) {
  if (b.size() == 0) return;
  if (b.cols() == 1 && b.outerStride() == 1) return substitute_vector<Scalar>(r, side, b.data());
  const Index n_threads = threads_for(0.5 * r.rows() * r.rows() * b.cols());
  const Index n_strips = round_up(ceil_div(b.cols(), kStripTiles * kTileColsOf<Scalar>), n_threads);
  const Index width = round_up(ceil_div(b.cols(), n_strips), kTileColsOf<Scalar>);
  parallel_for(ceil_div(b.cols(), width), n_threads, [&](Index strip) {
    const Index first = strip * width;
    substitute_blocks<Scalar>(r, side, b.middleCols(first, std::min(width, b.cols() - first)));
  });
}

// The comparison matrix, with -|r_ij| off the diagonal, has an inverse that dominates R's.
double bound_inverse_norm(ConstMatrixRef r, const Vector& scales, double give_up, Vector& x) {
  const Index p = r.rows();
  double largest = 0;
  for (Index i = 0; i < p; ++i) {
    double value = scales[i];
    for (Index j = 0; j < i; ++j) value += std::abs(r(j, i)) * x[j];
    x[i] = value * (1 / std::abs(r(i, i)));
    if (!(x[i] < give_up)) return kInfinity;
  }
  for (Index i = p - 1; i >= 0; --i) {
    double value = x[i];
    for (Index j = p - 1; j > i; --j) value += std::abs(r(i, j)) * x[j];
    x[i] = value * (1 / std::abs(r(i, i)));
    largest = std::max(largest, x[i] * scales[i]);
  }
  return largest;
}

// The norm of the symmetric map that invert() applies to x, by power iteration.
template <class Invert>
double iterate_inverse(Vector& x, const Invert& invert) {
  // A fixed start without pattern, which the null vectors of real designs are not orthogonal to.
  std::uint64_t state = 0x9E3779B97F4A7C15;
  for (double& value : x) {
    state = state * 6364136223846793005 + 1442695040888963407;
    value = (state >> 63 ? -1 : 1) * (0.5 + double(state << 1 >> 11) * 0x1p-53);
  }
  double growth = x.norm();
  for (int iteration = 0; iteration < 3; ++iteration) {
    check_interrupt();
    x /= growth;
    invert();
    growth = x.norm();
    if (!std::isfinite(growth)) return kInfinity;
  }
  return growth;
}

}  // namespace

void solve_upper(ConstMatrixRef r, MatrixRef columns) {
  substitute<double>(r, Side::plain, columns);
}

void solve_upper_transposed(ConstMatrixRef r, MatrixRef columns) {
  substitute<double>(r, Side::transposed, columns);
}

void solve_factored(ConstMatrixRef r, MatrixRef columns) {
  solve_upper_transposed(r, columns);
  solve_upper(r, columns);
}

void solve_float_transposed(ConstFloatMatrixRef r, FloatMatrixRef columns) {
  substitute<float>(r, Side::transposed, columns);
}

void solve_factored(ConstFloatMatrixRef r, MatrixRef columns) {
  Vector sizes = Vector::Constant(columns.cols(), std::numeric_limits<double>::min());
  for (Index i = 0; i < columns.rows(); ++i) sizes = sizes.cwiseMax(columns.row(i).cwiseAbs());
  MatrixOf<float> rounded = (columns * sizes.cwiseInverse().asDiagonal()).cast<float>();
  substitute<float>(r, Side::transposed, rounded);
  substitute<float>(r, Side::plain, rounded);
  columns = rounded.cast<double>() * sizes.asDiagonal();
}

Matrix inverse_transposed(ConstMatrixRef r) {
  const Index p = r.rows(), width = 4 * kTileCols;
  Matrix inverse = zeros(p, p);
  inverse.diagonal().setOnes();
  parallel_for(ceil_div(p, width), threads_for(double(p) * p * p / 6), [&](Index strip) {
    const Index first = strip * width, rest = p - first;
    substitute_blocks<double>(r.block(first, first, rest, rest), Side::transposed,
                              inverse.block(first, first, rest, std::min(width, rest)));
  });
  return inverse;
}

double scaled_inverse_norm(ConstMatrixRef r, const Vector& scales, double harmless) {
  const Index p = r.rows();
  // Substitution passes over a zero on the right, and so would miss a column of zeros.
  if ((r.diagonal().array() == 0).any()) return kInfinity;
  Vector x(p);
  // The bound grows exponentially with the size, so it only helps small matrices.
  if (p <= 64)
    if (const double bound = bound_inverse_norm(r, scales, harmless, x); bound < harmless)
      return bound;
  const double estimate = iterate_inverse(x, [&] {
    x = x.cwiseProduct(scales);
    substitute_vector<double>(r, Side::transposed, x.data());
    substitute_vector<double>(r, Side::plain, x.data());
    x = x.cwiseProduct(scales);
  });
  // After one tiny pivot, the numerator of a tinier one is rounding, and can be zero in every step.
  double largest = 0;
  for (Index i = 0; i < p; ++i) largest = std::max(largest, std::abs(scales[i] / r(i, i)));
  return std::max(estimate, largest * largest);
}

double inverse_norm(Index p, FunctionRef<void(MatrixRef)> solve) {
  Vector x(p);
  return iterate_inverse(x, [&] { solve(Matrix::Map(x.data(), p, 1)); });
}

double inverse_norm(ConstFloatMatrixRef r) {
  return inverse_norm(r.rows(), [&](MatrixRef x) { solve_factored(r, x); });
}

}  // namespace ridgekit

#include "kernel/kernel_matrix.hpp"

#include "data/data.hpp"
#include "linalg/exponential.hpp"
#include "linalg/row_operations.hpp"
#include "linalg/tile.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

using simd::kLanes;
using simd::Vec;
using Kind = KernelFunction::Kind;

constexpr int kRows = simd::kRegisters / 8;

// From this many features on, products are faster than differences.
constexpr Index kWideFeatures = 48;

// Differences keep their digits far from the origin and between near neighbours.
template <Kind kKind, int Rows>
void distance_tile(const double* x, Index n_features, const double* z, double gamma, double least,
                   double* out, Index out_stride, Index cols) {
  Vec sums[Rows][kTileVectors] = {};
  for (Index l = 0; l < n_features; ++l, z += kTileCols) {
    RIDGEKIT_UNROLL
    for (int v = 0; v < kTileVectors; ++v) {
      const Vec centres = simd::load(z + v * kLanes);
      RIDGEKIT_UNROLL
      for (int r = 0; r < Rows; ++r) {
        const Vec gap = centres - x[r * n_features + l];
        sums[r][v] =
            kKind == Kind::rbf ? simd::fma(gap, gap, sums[r][v]) : sums[r][v] + simd::abs(gap);
      }
    }
  }
  RIDGEKIT_UNROLL
  for (int r = 0; r < Rows; ++r) {
    RIDGEKIT_UNROLL
    for (int v = 0; v < kTileVectors; ++v)
      simd::store_first(out + r * out_stride + v * kLanes,
                        exp_of_negative(-gamma * sums[r][v], least),
                        std::clamp<Index>(cols - v * kLanes, 0, kLanes));
  }
}

// Calls body(j, width) for each run of `count` packed rows from `first` on that lies in one strip.
template <class Body>
void for_each_strip(Index first, Index count, const Body& body) {
  for (Index j = 0, width; j < count; j += width) {
    width = std::min(kTileCols - (first + j) % kTileCols, count - j);
    body(j, width);
  }
}

MatrixTraits traits_of(const KernelFunction& function, Index n_rows, Index n_features) {
  MatrixTraits traits{.has_dear_rows = n_features >= kWideFeatures, .is_semidefinite = true};
  if (function.kind == Kind::linear) traits.rank_bound = n_features;
  if (function.kind != Kind::polynomial) return traits;
  const bool is_whole = function.degree == std::floor(function.degree);
  traits.is_semidefinite = is_whole && function.coef0 >= 0;
  double monomials = 1;
  for (Index i = 1; i <= function.degree && monomials < n_rows; ++i)
    monomials *= double(n_features + i) / i;
  if (is_whole) traits.rank_bound = monomials;
  return traits;
}

bool are_one_array(const ArrayView& x, const ArrayView& z) {
  return !z.lazy && z.data == x.data && z.rows == x.rows && z.type == x.type &&
         z.row_stride == x.row_stride && z.col_stride == x.col_stride &&
         z.byte_swapped == x.byte_swapped;
}

Vector point_amid(const ArrayView& rows) {
  constexpr Index kSampled = 64;
  Indices sample = index_range(std::min(kSampled, rows.rows));
  for (Index& row : sample) row = row * rows.rows / std::ssize(sample);
  Matrix picked(std::ssize(sample), rows.cols);
  rows.copy_rows_to(sample, picked.data(), rows.cols, 1);
  return column_sums(picked / picked.rows());
}

void require_finite_rows(const ArrayView& rows, const char* name) {
  Data{rows, {}}.check_values(rows, name);
}

}  // namespace

void exponentiate_distances(double gamma, double least_exponent, double* values, Index count) {
  for (Index j = 0; j < count; j += kLanes) {
    const Index width = std::min<Index>(kLanes, count - j);
    const Vec exponents = -gamma * simd::load_first(values + j, width);
    simd::store_first(values + j, exp_of_negative(exponents, least_exponent), width);
  }
}

KernelMatrix::KernelMatrix(const ArrayView& x, const ArrayView& z, const KernelFunction& function,
                           double floor)
    : LazyMatrix(x.rows, z.rows),
      x_(x),
      function_(function),
      least_exponent_(least_exponent_for(floor)),
      is_square_(are_one_array(x, z)) {
  traits = traits_of(function, rows, x.cols);
  const bool by_products = traits.has_dear_rows && function.kind != Kind::laplacian,
             packs_x = by_products && function.degree > 0 && rows > 0 && rows <= x.cols &&
                       4 * rows <= cols;
  require_memory(2.0 * z.rows * z.cols, "the centres of the kernel", "use fewer of them");
  if (!is_square_ && !packs_x) require_finite_rows(x, "X");
  const ArrayView& centres = packs_x ? x : z;
  if (by_products && is_exponential() && centres.rows > 0) {
    unpacked_ =
        (is_square_ || packs_x) && x.lies_by_rows() ? x : ArrayView(copy_ = centres.to_matrix());
    centre_ = point_amid(unpacked_);
  }
  pack(centres, is_square_ || packs_x ? "X" : "Z");
  if (packs_x) evaluate_transposed(z);
}

// It reads z once, and looks for a bad value there only if a result shows one.
void KernelMatrix::evaluate_transposed(const ArrayView& z) {
  transposed_ = uninitialised(cols, rows);
  const Index band = rows > kTileCols ? 8 * kTileRows : 4 * kTileRows;
  try {
    parallel_blocks(cols, band, threads_for(double(z.rows) * z.cols * (8 + rows)),
                    [&](Index first, Index count) {
                      evaluate(z.middle_rows(first, count), 0,
                               transposed_.middleRows(first, count));
                    });
  } catch (const BadInput&) {
    require_finite_rows(z, "Z");
    throw;
  }
}

bool KernelMatrix::is_exponential() const {
  return function_.kind == Kind::rbf || function_.kind == Kind::laplacian;
}

const double* KernelMatrix::packed(Index centre) const {
  const auto start = round_up(reinterpret_cast<std::intptr_t>(strips_.data()), Lookahead::kLine);
  return reinterpret_cast<const double*>(start) + centre / kTileCols * kTileCols * x_.cols +
         centre % kTileCols;
}

void KernelMatrix::pack(const ArrayView& centres, const char* name) {
  const Index n_strips = ceil_div(centres.rows, kTileCols), p = x_.cols;
  // With room to start on a cache line, and for a tile that starts late in the last strip.
  strips_ = uninitialised(n_strips * p + 1 + ceil_div(Lookahead::kLine / sizeof(double), kTileCols),
                          kTileCols);
  std::fill(const_cast<double*>(packed(n_strips * kTileCols)), strips_.data() + strips_.size(),
            0.0);
  if (centre_.size()) squares_.resize(n_strips * kTileCols);
  parallel_ranges(centres.rows, kTileCols, threads_for(8.0 * strips_.size()),
                  [&](Index, Index begin, Index end) {
                    for (Index first = begin; first < end; first += kTileCols) {
                      if (first / kTileCols % 64 == 63) check_interrupt();
                      const Index width = std::min<Index>(kTileCols, end - first);
                      double* const strip = const_cast<double*>(packed(first));
                      if (width < kTileCols) std::fill_n(strip, p * kTileCols, 0.0);
                      centres.middle_rows(first, width).transposed().copy_to(strip, kTileCols);
                      if (has_non_finite(strip, p * kTileCols)) require_finite_rows(centres, name);
                      if (centre_.size() == 0) continue;
                      Vec squares[kTileVectors] = {};
                      for (Index l = 0; l < p; ++l) {
                        RIDGEKIT_UNROLL
                        for (int v = 0; v < kTileVectors; ++v) {
                          double* const at = strip + l * kTileCols + v * kLanes;
                          const Vec centred = simd::load(at) - centre_[l];
                          simd::store(at, centred);
                          squares[v] = simd::fma(centred, centred, squares[v]);
                        }
                      }
                      std::memcpy(&squares_[first], squares, sizeof squares);
                    }
                  });
}

void KernelMatrix::copy_block(Index row, Index col, MatrixRef out) const {
  if (transposed_.size() == 0) return evaluate(x_.middle_rows(row, out.rows()), col, out);
  ArrayView(transposed_)
      .transposed()
      .block(row, col, out.rows(), out.cols())
      .copy_to(out.data(), out.outerStride());
}

void KernelMatrix::evaluate(const ArrayView& given, Index first, MatrixRef out) const {
  if (centre_.size()) return by_distances(given, first, out);
  if (is_exponential()) return by_differences(given.to_matrix(), first, out);
  multiply(given, first, out);
  finish_polynomial(out);
}

void KernelMatrix::by_differences(const Matrix& x, Index first, MatrixRef out) const {
  constexpr Index kRun = 10 * kTileCols;
  for (Index left = 0; left < out.cols(); left += kRun) {
    for (Index i = 0; i < out.rows(); i += kRows) {
      simd::with_constant<kRows>(out.rows() - i, [&](auto n_rows) {
        const auto tile = function_.kind == Kind::rbf ? distance_tile<Kind::rbf, n_rows>
                                                      : distance_tile<Kind::laplacian, n_rows>;
        for_each_strip(first + left, std::min(kRun, out.cols() - left), [&](Index j, Index width) {
          tile(x.data() + i * x.cols(), x.cols(), packed(first + left + j), function_.gamma,
               least_exponent_, &out(i, left + j), out.outerStride(), width);
        });
      });
    }
  }
}

Vector KernelMatrix::multiply(const ArrayView& given, Index first, MatrixRef out) const {
  // So many features of the rows stay in the second cache level, and of a strip in the first.
  constexpr Index kMostCopied = 960, kMostDepth = 160;
  const Index p = given.cols, n_copied = even_step(p, kMostCopied);
  // An odd number of cache lines keeps the rows in different cache sets.
  Matrix x(given.rows, round_up(n_copied, 16) + 8);
  Vector own = Vector::Zero(given.rows);
  out.setZero();
  for (Index left = 0; left < p; left += n_copied) {
    if (left > 0) check_interrupt();
    const Index count = std::min(n_copied, p - left), step = even_step(count, kMostDepth);
    given.block(0, left, given.rows, count).copy_to(x.data(), x.cols());
    for (Index i = 0; centre_.size() && i < x.rows(); ++i) {
      add_scaled(-1, &centre_[left], count, &x(i, 0));
      own[i] += dot(&x(i, 0), &x(i, 0), count);
    }
    if (out.cols() == 1) {  // a tile would use one lane of each vector
      const Vector lone =
          Vector::Map(packed(first) + left * kTileCols, count, Eigen::InnerStride<kTileCols>());
      for (Index i = 0; i < x.rows(); ++i) out(i, 0) += dot(&x(i, 0), lone.data(), count);
      continue;
    }
    for_each_strip(first, out.cols(), [&](Index j, Index width) {
      for (Index l = 0; l < count; l += step)
        for (Index i = 0; i < x.rows(); i += kTileRows)
          add_tile(1,
                   TileFactors<>{&x(i, l), x.cols(), 1, packed(first + j) + (left + l) * kTileCols,
                                 kTileCols, std::min(step, count - l)},
                   std::min<Index>(kTileRows, x.rows() - i), width, &out(i, j), out.outerStride());
    });
  }
  return own;
}

void KernelMatrix::by_distances(const ArrayView& given, Index first, MatrixRef out) const {
  const Index p = given.cols;
  const Vector own = multiply(given, first, out);
  if (!own.allFinite()) require_finite_rows(given, "Z");
  const double* const squares = squares_.data() + first;
  Vector row(p), other(p);
  // Where gamma times the terms is small, so is their rounding in the kernel, but twins still
  // get 1.
  constexpr double kTwinShare = 0x1p-30;
  const double harmless = 4 * kLeastDistanceShare / function_.gamma;
  const auto is_sound = [&](auto distance, auto terms) {
    return (distance > kLeastDistanceShare * terms - harmless) & (distance > kTwinShare * terms);
  };
  for (Index i = 0; i < out.rows(); ++i) {
    out.row(i) = own[i] + Vector::Map(squares, out.cols()).array() - 2 * out.row(i).array();
    double* const distances = &out(i, 0);
    bool has_row = false;
    const auto mend = [&](Index begin, Index end) {
      for (Index j = begin; j < end; ++j) {
        if (is_sound(distances[j], own[i] + squares[j])) continue;
        if (!std::exchange(has_row, true)) given.middle_rows(i, 1).copy_to(row.data(), p);
        unpacked_.middle_rows(first + j, 1).copy_to(other.data(), p);
        distances[j] = (row - other).squaredNorm();
      }
    };
    constexpr Index kRun = 8 * kLanes;
    Index j = 0;
    for (; j + kRun <= out.cols(); j += kRun) {
      Vec n_doubts{};
      for (Index c = j; c < j + kRun; c += kLanes)
        n_doubts += is_sound(simd::load(distances + c), own[i] + simd::load(squares + c))
                        ? Vec{}
                        : simd::splat(1);
      if (simd::sum(n_doubts) > 0) mend(j, j + kRun);
    }
    mend(j, out.cols());
    exponentiate_distances(function_.gamma, least_exponent_, distances, out.cols());
  }
}

void KernelMatrix::finish_polynomial(MatrixRef products) const {
  // Short rows that follow each other go as one.
  if (products.rows() > products.cols() + 1 && products.outerStride() == products.cols())
    return finish_polynomial(Matrix::Map(products.data(), 1, products.size()));
  const double degree = function_.degree;
  Vector base;
  for (Index i = 0; i < products.rows(); ++i) {
    auto row = products.row(i);
    if (function_.kind == Kind::polynomial) {
      base = row = function_.gamma * row.array() + function_.coef0;
      if (degree == std::floor(degree) && degree >= 1 && degree <= 16)
        for (int power = 1; power < degree; ++power) row.array() *= base.array();
      else
        row = base.unaryExpr([&](double value) { return std::pow(value, degree); });
    }
    if (has_non_finite(row.data(), row.size()))
      throw BadInput(
          "the kernel overflows, or takes a fractional power of a negative number; rescale X, or "
          "change gamma, coef0 or degree");
  }
}

Vector KernelMatrix::self_values() const {
  if (is_exponential()) return Vector::Ones(rows);
  Vector values = x_.to_matrix().rowwise().squaredNorm();
  finish_polynomial(values);
  return values;
}

}  // namespace ridgekit

#include "kernel/kernel_matrix.hpp"

#include "data/data.hpp"
#include "linalg/exponential.hpp"
#include "linalg/product.hpp"
#include "linalg/row_operations.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

using simd::kLanes;
using simd::Vec;
using Kind = KernelFunction::Kind;

constexpr int kRows = simd::kRegisters / 8, kVectors = 4, kCols = kVectors * kLanes;

// From this many features on, products are faster than differences.
constexpr Index kWideFeatures = 48;

// Differences keep their digits far from the origin and between near neighbours.
template <Kind kKind, int Rows>
void distance_tile(const double* x, Index n_features, const double* z, Index z_stride, double gamma,
                   double least, double* out, Index out_stride, Index cols) {
  Vec sums[Rows][kVectors] = {};
  for (Index l = 0; l < n_features; ++l, z += z_stride) {
    RIDGEKIT_UNROLL
    for (int v = 0; v < kVectors; ++v) {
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
    for (int v = 0; v < kVectors; ++v)
      simd::store_first(out + r * out_stride + v * kLanes,
                        exp_of_negative(-gamma * sums[r][v], least),
                        std::clamp<Index>(cols - v * kLanes, 0, kLanes));
  }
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
      least_exponent_(least_exponent_for(floor)) {
  const Data checks{x, {}};
  checks.check_values(x, "X");
  const bool is_x = !z.lazy && z.data == x.data && z.rows == x.rows && z.type == x.type &&
                    z.row_stride == x.row_stride && z.col_stride == x.col_stride &&
                    z.byte_swapped == x.byte_swapped;
  if (!is_x) checks.check_values(z, "Z");
  require_memory(2.0 * z.rows * z.cols, "the centres of the kernel", "use fewer of them");
  // An odd number of cache lines keeps the rows in different cache sets.
  z_ = uninitialised(z.cols, round_up(z.rows + kCols, 16) + 8);
  z_.rightCols(z_.cols() - cols).setZero();
  if (function.kind != Kind::rbf || z.cols < kWideFeatures || z.rows == 0) {
    z.transposed().copy_to(z_.data(), z_.cols());
    return;
  }
  centre_on_z(z);
  z_rows_ = is_x && x.lies_by_rows() ? x : ArrayView(z_copy_ = z.to_matrix());
}

void KernelMatrix::centre_on_z(const ArrayView& z) {
  constexpr Index kStep = 32;
  centre_.resize(z.cols);
  Matrix squares(ceil_div(z.cols, kStep), cols);
  parallel_for(squares.rows(), threads_for(32.0 * z.rows * z.cols), [&](Index task) {
    check_interrupt();
    const Index first = task * kStep, count = std::min(kStep, z.cols - first);
    auto own = z_.block(first, 0, count, cols);
    z.transposed().middle_rows(first, count).copy_to(own.data(), z_.cols());
    for (Index j = 0; j < count; ++j) own.row(j).array() -= centre_[first + j] = own.row(j).mean();
    squares.row(task) = column_sums(own.cwiseAbs2());
  });
  z_squares_ = column_sums(squares);
}

void KernelMatrix::distances_by_products(Index row, Index col, MatrixRef out) const {
  Matrix centred = x_.middle_rows(row, out.rows()).to_matrix();
  Vector given(x_.cols), other(x_.cols);
  for (Index i = 0; i < out.rows(); ++i) centred.row(i) -= centre_;
  out.setZero();
  ridgekit::add_product(-2, centred, z_.middleCols(col, out.cols()), out);
  for (Index i = 0; i < out.rows(); ++i) {
    const double own = centred.row(i).squaredNorm();
    const auto terms = own + z_squares_.segment(col, out.cols()).array();
    out.row(i).array() += terms;
    if (!((out.row(i).array() - kLeastDistanceShare * terms).minCoeff<Eigen::PropagateNaN>() > 0)) {
      x_.middle_rows(row + i, 1).copy_to(given.data(), x_.cols);
      for (Index j = 0; j < out.cols(); ++j) {
        if (out(i, j) > kLeastDistanceShare * terms[j]) continue;
        z_rows_.middle_rows(col + j, 1).copy_to(other.data(), x_.cols);
        out(i, j) = (given - other).squaredNorm();
      }
    }
    exponentiate_distances(function_.gamma, least_exponent_, &out(i, 0), out.cols());
  }
}

void KernelMatrix::finish_polynomial(MatrixRef products) const {
  const double degree = function_.degree;
  Vector base;
  for (Index i = 0; i < products.rows(); ++i) {
    auto row = products.row(i);
    if (function_.kind == Kind::polynomial) {
      base = function_.gamma * row.array() + function_.coef0;
      row.setOnes();
      if (degree == std::floor(degree) && degree <= 16)
        for (int power = 0; power < degree; ++power) row.array() *= base.array();
      else
        row = base.unaryExpr([&](double value) { return std::pow(value, degree); });
    }
    if (has_non_finite(row.data(), row.size()))
      throw BadInput(
          "the kernel overflows, or takes a fractional power of a negative number; rescale X, or "
          "change gamma, coef0 or degree");
  }
}

void KernelMatrix::copy_block(Index row, Index col, MatrixRef out) const {
  if (centre_.size()) return distances_by_products(row, col, out);
  Matrix x = x_.middle_rows(row, out.rows()).to_matrix();
  if (function_.kind == Kind::polynomial || function_.kind == Kind::linear) {
    out.setZero();
    if (x.rows() == 1)
      subtract_combination(x.data(), 1, z_.data() + col, z_.cols(), x.cols(), out.cols(), -1,
                           out.data());
    else
      ridgekit::add_product(1, x, z_.middleCols(col, out.cols()), out);
    return finish_polynomial(out);
  }
  constexpr Index kBand = 8 * kCols;
  for (Index band = 0; band < out.cols(); band += kBand) {
    for (Index i = 0; i < out.rows(); i += kRows) {
      simd::with_constant<kRows>(out.rows() - i, [&](auto n_rows) {
        const auto tile = function_.kind == Kind::rbf ? distance_tile<Kind::rbf, n_rows>
                                                      : distance_tile<Kind::laplacian, n_rows>;
        for (Index j = band; j < std::min(band + kBand, out.cols()); j += kCols)
          tile(&x(i, 0), x.cols(), z_.data() + col + j, z_.cols(), function_.gamma, least_exponent_,
               &out(i, j), out.outerStride(), out.cols() - j);
      });
    }
  }
}

Vector KernelMatrix::self_values() const {
  if (function_.kind == Kind::rbf || function_.kind == Kind::laplacian) return Vector::Ones(rows);
  Vector values = x_.to_matrix().rowwise().squaredNorm();
  finish_polynomial(values);
  return values;
}

double KernelMatrix::rank_bound() const {
  if (function_.kind == Kind::linear) return x_.cols;
  if (function_.kind != Kind::polynomial || function_.degree != std::floor(function_.degree))
    return kInfinity;
  double monomials = 1;
  for (Index i = 1; i <= function_.degree && monomials < rows; ++i)
    monomials *= double(x_.cols + i) / i;
  return monomials;
}

bool KernelMatrix::is_semidefinite() const {
  return function_.kind != Kind::polynomial ||
         (function_.degree == std::floor(function_.degree) && function_.coef0 >= 0);
}

void fill_kernel(const ArrayView& kernel, MatrixRef out, bool upper_only) {
  constexpr Index kBand = 96, kWidth = 1920;
  const Index n_bands = ceil_div(kernel.rows, kBand);
  parallel_for(n_bands, threads_for(32.0 * out.size()), [&](Index band) {
    const Index i = band * kBand, height = std::min(kBand, kernel.rows - i);
    for (Index j = upper_only ? i : 0; j < kernel.cols; j += kWidth) {
      check_interrupt();
      kernel.block(i, j, height, std::min(kWidth, kernel.cols - j))
          .copy_to(&out(i, j), out.outerStride());
    }
  });
}

void require_symmetric_kernel(const ArrayView& kernel) {
  constexpr Index kSide = 64;
  const double slack = kernel.type == ScalarType::float64 ? 1e-6 : 1e-3;
  const Index n = kernel.rows;
  parallel_for(ceil_div(n, kSide), threads_for(8.0 * n * n), [&](Index band) {
    check_interrupt();
    for (Index i = band * kSide, j = i; j < n; j += kSide) {
      const Index height = std::min(kSide, n - i), width = std::min(kSide, n - j);
      const Matrix upper = kernel.block(i, j, height, width).to_matrix(),
                   lower = transpose_of(kernel.block(j, i, width, height));
      if (has_non_finite(upper.data(), upper.size()) || has_non_finite(lower.data(), lower.size()))
        Data{kernel, {}}.check_values(kernel, "the kernel matrix");
      Index r, c;
      const double size =
          std::max({upper.cwiseAbs().maxCoeff(), std::abs(kernel(i, i)), std::abs(kernel(j, j))});
      if ((upper - lower).cwiseAbs().maxCoeff() <= slack * size) continue;
      (upper - lower).cwiseAbs().maxCoeff(&r, &c);
      throw bad_value(
          "the kernel matrix", upper(r, c), i + r, j + c,
          "it must be symmetric, but the mirror entry is " + format_number(lower(r, c)));
    }
  });
}

Matrix whole_kernel(const ArrayView& kernel, bool is_symmetric) {
  require_memory(double(kernel.rows) * kernel.cols, "the kernel matrix",
                 "compute it for fewer rows at a time");
  Matrix whole = uninitialised(kernel.rows, kernel.cols);
  fill_kernel(kernel, whole, is_symmetric);
  if (is_symmetric) mirror_upper(whole);
  return whole;
}

}  // namespace ridgekit

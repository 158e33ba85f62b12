#include "kernel/rounded_kernel.hpp"

#include "linalg/cholesky.hpp"
#include "linalg/product.hpp"
#include "linalg/row_operations.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

constexpr Index kBandRows = 144, kFilledColumns = 480, kSampledRows = 8;
constexpr double kFloatRounding = std::numeric_limits<float>::epsilon() / 2;
// Up to this condition, each step of refinement gains at least a digit and a half, and usually 3.
constexpr double kRoundedKernelLimit = 5e5;

// The values in the bands before this one.
Index values_before(Index band, Index n) {
  return band * kBandRows * (n - (band - 1) * kBandRows / 2);
}

}  // namespace

RoundedKernel::RoundedKernel(Index n, double unit)
    : Factor(Method(kCholesky | kFloat32)),
      values_(uninitialised(1, values_before(ceil_div(n, kBandRows), n))),
      r_(n, float_row_stride(n)),
      unit_(unit) {
  prefer_huge_pages(r_.data(), r_.size() * sizeof(float));
}

Eigen::Map<Matrix> RoundedKernel::band(Index number) const {
  const Index n = r_.rows(), width = n - number * kBandRows;
  return {const_cast<double*>(values_.data()) + values_before(number, n),
          std::min(kBandRows, width), width};
}

std::unique_ptr<RoundedKernel> RoundedKernel::of(const ArrayView& kernel, const Vector& roots,
                                                 double shift) {
  const Index n = kernel.rows, middle = (n - kSampledRows) / 2;
  const double weight = roots.squaredNorm() / n;
  const Matrix sample = kernel.middle_rows(middle, kSampledRows).to_matrix();
  if (!(weight * sample.norm() * std::sqrt(double(n) / kSampledRows) < kRoundedKernelLimit * shift))
    return {};
  std::unique_ptr<RoundedKernel> made(
      new RoundedKernel(n, weight * sample.cwiseAbs().maxCoeff() + shift));
  const bool is_weighted = !(roots.array() == 1).all();
  Vector squares = Vector::Zero(ceil_div(n, kBandRows));
  parallel_for(squares.size(), threads_for(32.0 * n * n), [&](Index number) {
    auto own = made->band(number);
    const Index top = number * kBandRows;
    for (Index j = 0; j < own.cols(); j += kFilledColumns) {
      check_interrupt();
      auto part = own.middleCols(j, std::min(kFilledColumns, own.cols() - j));
      kernel.block(top, top + j, part.rows(), part.cols()).copy_to(part.data(), own.cols());
      for (Index i = 0; is_weighted && i < part.rows(); ++i)
        part.row(i).array() *= roots[top + i] * roots.segment(top + j, part.cols()).array();
      if (j == 0) {
        mirror_upper(part.leftCols(part.rows()));
        part.diagonal().array() += shift;
      }
      for (Index i = 0; i < part.rows(); ++i) {
        const auto scaled = part.row(i) * (1 / made->unit_);
        squares[number] += 2 * scaled.squaredNorm();
        made->r_.row(top + i).segment(top + j, part.cols()) = scaled.cast<float>();
      }
    }
  });
  // Frobenius's norm bounds the greatest eigenvalue, and the shift a true kernel's least.
  made->condition_ = std::sqrt(squares.sum()) * (made->unit_ / shift);
  if (!(made->condition_ < 4 * kRoundedKernelLimit) || !cholesky(made->r_.leftCols(n))) return {};
  return made;
}

double RoundedKernel::contraction() const { return kFloatRounding * condition_; }

void RoundedKernel::solve(const Vector&, MatrixRef columns) const {
  solve_factored(r_.leftCols(r_.rows()), columns);
  columns /= unit_;
}

Inverse RoundedKernel::inverse(const Penalty&, const Vector&) const {
  throw std::logic_error("a rounded factor gives no inverse");
}

Matrix RoundedKernel::times(const Matrix& columns) const {
  const Index n = r_.rows(), n_parts = threads_for(4.0 * n * n);
  std::vector<Matrix> parts(n_parts, Matrix::Zero(n, columns.cols()));
  parallel_for(n_parts, n_parts, [&](Index part) {
    Matrix& out = parts[part];
    for (Index number = part; number * kBandRows < n; number += n_parts) {
      check_interrupt();
      const auto own = band(number);
      const Index top = number * kBandRows, height = own.rows(), rest = own.cols() - height;
      // One column goes row by row, which reads each from memory only once.
      for (Index i = 0; columns.cols() == 1 && i < height; ++i) {
        const double* row = own.data() + i * own.cols();
        out(top + i) += dot(row, columns.data() + top, own.cols());
        add_scaled(columns(top + i), row + height, rest, out.data() + top + height);
      }
      if (columns.cols() == 1) continue;
      add_product(1, own, columns.bottomRows(own.cols()), out.middleRows(top, height));
      add_product(1, own.rightCols(rest).transpose(), columns.middleRows(top, height),
                  out.bottomRows(rest));
    }
  });
  for (Index part = 1; part < n_parts; ++part) parts[0] += parts[part];
  return std::move(parts[0]);
}

}  // namespace ridgekit

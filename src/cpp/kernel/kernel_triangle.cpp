#include "kernel/kernel_triangle.hpp"

#include "kernel/whole_kernel.hpp"
#include "linalg/product.hpp"
#include "linalg/row_operations.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

// The values in the bands before this one.
Index values_before(Index band, Index n) {
  return band * kKernelBand * (n - (band - 1) * kKernelBand / 2);
}

}  // namespace

KernelTriangle::KernelTriangle(const ArrayView& kernel, const Vector& roots)
    : diagonal(kernel.rows),
      values_(uninitialised(1, values_before(ceil_div(kernel.rows, kKernelBand), kernel.rows))) {
  const bool is_weighted = !(roots.array() == 1).all();
  Vector lengths = Vector::Zero(kernel.rows);
  for_each_block(kernel, Part::upper, [&](Index top, Index left, const ArrayView& block) {
    auto own = band(top / kKernelBand);
    auto part = own.middleCols(left - top, block.cols);
    block.copy_to(part.data(), own.cols());
    for (Index i = 0; is_weighted && i < part.rows(); ++i)
      part.row(i).array() *= roots[top + i] * roots.segment(left, part.cols()).array();
    if (left == top) {
      mirror_upper(part.leftCols(part.rows()));
      diagonal.segment(top, part.rows()) = part.diagonal();
    }
    // In units of the band's diagonal, so that the squares stay in range.
    const double unit = diagonal.segment(top, part.rows()).cwiseAbs().maxCoeff(),
                 scale = unit > 0 ? 1 / unit : 1;
    lengths[top] = std::hypot(lengths[top], (scale * part).norm() / scale);
  });
  norm = std::sqrt(2.0) * lengths.hypotNorm();
}

Eigen::Map<Matrix> KernelTriangle::band(Index number) const {
  const Index n = diagonal.size(), width = n - number * kKernelBand;
  return {const_cast<double*>(values_.data()) + values_before(number, n),
          std::min(kKernelBand, width), width};
}

Eigen::Map<const Vector> KernelTriangle::row(Index i) const {
  return {&band(i / kKernelBand)(i % kKernelBand, i % kKernelBand), diagonal.size() - i};
}

Matrix KernelTriangle::times(const Matrix& columns) const {
  const Index n = diagonal.size(), n_parts = threads_for(4.0 * n * n);
  Matrix total = Matrix::Zero(n, columns.cols());
  parallel_sum(n_parts, 1, n_parts, total, [&](Index part, Index, MatrixRef out) {
    for (Index number = part; number * kKernelBand < n; number += n_parts) {
      check_interrupt();
      const auto own = band(number);
      const Index top = number * kKernelBand, height = own.rows(), rest = own.cols() - height;
      // One column goes row by row, which reads each from memory only once.
      for (Index i = 0; columns.cols() == 1 && i < height; ++i) {
        const double* row = own.data() + i * own.cols();
        out(top + i, 0) += dot(row, columns.data() + top, own.cols());
        add_scaled(columns(top + i), row + height, rest, out.data() + top + height);
      }
      if (columns.cols() == 1) continue;
      add_product(1, own, columns.bottomRows(own.cols()), out.middleRows(top, height));
      add_product(1, own.rightCols(rest).transpose(), columns.middleRows(top, height),
                  out.bottomRows(rest));
    }
  });
  return total;
}

}  // namespace ridgekit

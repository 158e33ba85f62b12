#include "kernel/whole_kernel.hpp"

#include "data/data.hpp"
#include "runtime/errors.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {

void for_each_block(const ArrayView& kernel, Part part,
                    FunctionRef<void(Index, Index, const ArrayView&)> body) {
  constexpr Index kWidth = 960;  // so that a block stays in the second cache level
  const Index n = kernel.rows, m = kernel.cols;
  parallel_blocks(n, kKernelBand, threads_for(32.0 * n * m), [&](Index i, Index height) {
    for (Index j = part == Part::upper ? i : 0; j < m; j += kWidth) {
      check_interrupt();
      body(i, j, kernel.block(i, j, height, std::min(kWidth, m - j)));
    }
  });
}

template <class Scalar>
void fill_kernel(const ArrayView& kernel, bool is_symmetric, Scalar* out) {
  constexpr bool kIsSingle = std::is_same_v<Scalar, float>;
  const Index m = kernel.cols;
  for_each_block(
      kernel, is_symmetric ? Part::upper : Part::whole,
      [&](Index i, Index j, const ArrayView& block) {
        if (!kIsSingle && !is_symmetric) return block.copy_to(out + i * m + j, m);
        Matrix values = block.to_matrix();
        if (kIsSingle && values.cwiseAbs().maxCoeff() > std::numeric_limits<float>::max())
          throw BadInput("the result is too large for float32; pass X as float64");
        if (is_symmetric && j == i) mirror_upper(values.leftCols(block.rows));
        ArrayView(values).copy_to(out + i * m + j, m);
        if (is_symmetric) ArrayView(values).transposed().copy_to(out + j * m + i, m);
      });
}
template void fill_kernel(const ArrayView&, bool, float*);
template void fill_kernel(const ArrayView&, bool, double*);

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

}  // namespace ridgekit

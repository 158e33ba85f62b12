#include "model/predict.hpp"

#include "linalg/product.hpp"
#include "runtime/errors.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {

void predict(const ArrayView& x, const ArrayView& coef, const ArrayView& intercept, bool allow_nan,
             MatrixRef out) {
  const Matrix intercepts = intercept.to_matrix();
  const Index step = x.lazy ? x.rows + 1 : round_up(ceil_div(1 << 17, x.cols + coef.cols), 64);
  const Index n_threads = threads_for(double(x.rows) * x.cols * (8 + coef.cols));
  parallel_for(ceil_div(x.rows, step), n_threads, [&](Index task) {
    if (task > 0) check_interrupt();
    auto part = out.middleRows(task * step, std::min(step, x.rows - task * step));
    ArrayView(intercepts.data(), part.rows(), part.cols(), 0, 1)
        .copy_to(part.data(), part.outerStride());
    add_product(1, x.middle_rows(task * step, part.rows()), coef, part);
  });
  check_predictions(x, allow_nan, intercepts, out);
}

void check_predictions(const ArrayView& x, bool allow_nan, const Vector& at_zero,
                       ConstMatrixRef out) {
  if (out.outerStride() == out.cols() && !has_non_finite(out.data(), out.size())) return;
  Data{x, {}, {}, {}, allow_nan}.check_values(x, "X");
  for (Index i = 0; i < out.rows(); ++i)
    if (has_overflowed(out.row(i), at_zero) && x.middle_rows(i, 1).to_matrix().allFinite())
      throw out_of_range("the prediction for row " + std::to_string(i) + " of X", "too large");
}

}  // namespace ridgekit

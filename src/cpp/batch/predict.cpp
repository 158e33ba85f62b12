#include "batch/predict.hpp"

#include "linalg/row_operations.hpp"
#include "model/predict.hpp"
#include "runtime/errors.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

// Rows from `first` on, each by the fit that `choose` names for it.
template <class Choose>
void predict_block(const ArrayView& x, Index first, const ManyFits& fits, const Choose& choose,
                   Matrix& buffer, MatrixRef out) {
  const Index p = x.cols, k = out.cols();
  x.middle_rows(first, out.rows()).copy_to(buffer.data(), p);
  const Data checked{x, {}, {}, {}, fits.allow_nan};
  if (has_non_finite(buffer.data(), out.rows() * p) &&
      (!fits.allow_nan || buffer.topRows(out.rows()).array().isInf().any()))
    checked.check_values(x, "X");
  for (Index i = 0; i < out.rows(); ++i) {
    const Index fit = choose(first + i);
    if (fit < 0) {
      out.row(i).setConstant(kNaN);
      continue;
    }
    const double *const row = &buffer(i, 0), *const coef = fits.coef.data() + fit * p * k;
    if (k == 1) {
      out(i, 0) = fits.intercept(fit, 0) + dot(row, coef, p);
    } else {
      out.row(i) = -fits.intercept.row(fit);
      subtract_combination(row, 1, coef, k, p, k, -1, &out(i, 0));
    }
  }
  if (!has_non_finite(out.data(), out.size())) return;
  for (Index i = 0; i < out.rows(); ++i)
    if (const Index fit = choose(first + i); fit >= 0 && buffer.row(i).allFinite() &&
                                             has_overflowed(out.row(i), fits.intercept.row(fit)))
      throw out_of_range("the prediction for row " + std::to_string(first + i) + " of X",
                         "too large");
}

Index block_rows(const ArrayView& x) {
  return std::clamp<Index>(4096 / x.cols, 1, std::max<Index>(x.rows, 1));
}

}  // namespace

void predict_stacked(const Stack& x, const ManyFits& fits, MatrixRef out) {
  const Index m = x.first.rows, step = block_rows(x.first), n_blocks = ceil_div(m, step);
  const Index n_threads = threads_for(double(out.size()) * (16 + x.first.cols) * 8);
  parallel_ranges(fits.intercept.rows() * n_blocks, 1, n_threads,
                  [&](Index, Index begin, Index end) {
                    Matrix buffer(step, x.first.cols);
                    for (Index task = begin; task < end; ++task) {
                      if (task % 64 == 63) check_interrupt();
                      const Index fit = task / n_blocks, first = task % n_blocks * step;
                      try {
                        predict_block(
                            x[fit], first, fits, [&](Index) { return fit; }, buffer,
                            out.middleRows(fit * m + first, std::min(step, m - first)));
                      } catch (const BadInput& error) {
                        if (x.step) throw in_problem(fit, error);
                        throw;
                      }
                    }
                  });
}

void predict_chosen(const ArrayView& x, std::span<const Index> choices, const ManyFits& fits,
                    MatrixRef out) {
  const Index step = block_rows(x);
  parallel_ranges(x.rows, step, threads_for(double(out.size()) * (16 + x.cols) * 8),
                  [&](Index, Index begin, Index end) {
                    Matrix buffer(step, x.cols);
                    for (Index first = begin; first < end; first += step) {
                      check_interrupt();
                      predict_block(
                          x, first, fits, [&](Index i) { return choices[i]; }, buffer,
                          out.middleRows(first, std::min(step, end - first)));
                    }
                  });
}

}  // namespace ridgekit

#include "batch/predict.hpp"

#include "linalg/row_operations.hpp"
#include "model/predict.hpp"
#include "runtime/errors.hpp"
#include "runtime/parallel.hpp"
#include "runtime/short_rows.hpp"

namespace ridgekit {
namespace {

// For one target, from contiguous rows. Several rows share the summing of their lanes.
template <class Choose>
void predict_one_target(const double* rows, Index p, Index first, const ManyFits& fits,
                        const Choose choose, MatrixRef out) {
  using simd::kLanes;
  const Index n = out.rows(), whole = (p - 1) / kLanes * kLanes;
  const double *const coefs = fits.coef.data(), *const intercepts = fits.intercept.data();
  double* const results = out.data();
  const auto step = [&](Index i, Index count) __attribute__((always_inline)) {
    fetch_short_rows(reinterpret_cast<const char*>(rows + i * p), p * sizeof(double));
    simd::Vec sums[kLanes], total{};
    RIDGEKIT_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      const Index at = i + std::min<Index>(lane, count - 1), fit = choose(first + at);
      const double *const row = rows + at * p, *const coef = coefs + std::max<Index>(fit, 0) * p;
      simd::Vec sum =
          simd::load_first(row + whole, p - whole) * simd::load_first(coef + whole, p - whole);
      for (Index j = 0; j < whole; j += kLanes)
        sum = simd::fma(simd::load(row + j), simd::load(coef + j), sum);
      sums[lane] = sum;
      total[lane] = fit < 0 ? kNaN : intercepts[fit];
    }
    simd::transpose(sums);
    RIDGEKIT_UNROLL
    for (int lane = 1; lane < kLanes; ++lane) sums[0] += sums[lane];
    simd::store_first(results + i, total + sums[0], count);
  };
  Index i = 0;
  for (; i + kLanes <= n; i += kLanes) step(i, kLanes);
  if (i < n) step(i, n - i);
}

// Rows from `first` on, each by the fit that `choose` names for it.
template <class Choose>
void predict_block(const ArrayView& x, Index first, const ManyFits& fits, const Choose& choose,
                   Matrix& buffer, MatrixRef out) {
  const Index p = x.cols, k = out.cols();
  const ArrayView rows = x.middle_rows(first, out.rows());
  const bool is_in_place = k == 1 && rows.is_dense_rows();
  if (!is_in_place) rows.copy_to(buffer.data(), p);
  if (k == 1) {
    predict_one_target(is_in_place ? reinterpret_cast<const double*>(rows.data) : buffer.data(), p,
                       first, fits, choose, out);
    // A value of X that is not finite shows in its prediction.
    if (!has_non_finite(out.data(), out.size())) return;
    if (is_in_place) rows.copy_to(buffer.data(), p);
  }
  const Data checked{x, {}, {}, {}, fits.allow_nan};
  if (has_non_finite(buffer.data(), out.rows() * p) &&
      (!fits.allow_nan || buffer.topRows(out.rows()).array().isInf().any()))
    checked.check_values(x, "X");
  for (Index i = 0; k > 1 && i < out.rows(); ++i) {
    const Index fit = choose(first + i);
    if (fit < 0) {
      out.row(i).setConstant(kNaN);
      continue;
    }
    const double *const row = &buffer(i, 0), *const coef = fits.coef.data() + fit * p * k;
    out.row(i) = -fits.intercept.row(fit);
    subtract_combination(row, 1, coef, k, p, k, -1, &out(i, 0));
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
                            x[fit], first, fits, [fit](Index) { return fit; }, buffer,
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

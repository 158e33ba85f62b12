#include "data/data.hpp"

#include <atomic>

#include "runtime/errors.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {

namespace {

// A quick pass, which cannot say where a bad weight is.
bool are_valid_weights(const ArrayView& weights) {
  const Index step = ceil_div(4096, weights.cols);
  std::atomic<bool> are_valid = true;
  parallel_ranges(
      weights.rows, step, threads_for(8.0 * weights.rows * weights.cols),
      [&](Index, Index begin, Index end) {
        Matrix block(std::min(step, end - begin), weights.cols);
        for (Index first = begin; first < end; first += step) {
          check_interrupt();
          const Index count = std::min(step, end - first), size = count * weights.cols;
          weights.middle_rows(first, count).copy_to(block.data(), weights.cols);
          if (has_non_finite(block.data(), size) || Vector::Map(block.data(), size).minCoeff() < 0)
            are_valid = false;
        }
      });
  return are_valid;
}

}  // namespace

void Data::check_weights() const {
  if (weights.empty() || are_valid_weights(weights)) return;
  if (const auto bad = find_entry(weights, [](double w) { return !(w >= 0 && w < kInfinity); }))
    throw bad_value(
        "sample_weight", bad->value, weights.lazy || weights.row_stride ? bad->row : kNoIndex,
        weights.cols > 1 ? bad->col : kNoIndex, "weights must be finite and not negative");
}

void Data::check_values(const ArrayView& array, const char* name) const {
  bool (*const is_bad)(double) = omit_nan ? +[](double value) { return std::isinf(value); }
                                          : +[](double value) { return !std::isfinite(value); };
  std::vector<Fault> faults(array.rows);
  array.mark_faults(faults.data());
  const Fault allowed = omit_nan ? Fault::nan : Fault::none;
  const Index row =
      std::ranges::find_if(faults, [&](Fault fault) { return fault > allowed; }) - faults.begin();
  if (row == array.rows) return;
  const Entry bad = find_entry(array.middle_rows(row, 1), is_bad).value();
  throw bad_value(name, bad.value, row, array.cols > 1 ? bad.col : kNoIndex,
                  std::isnan(bad.value)
                      ? "values must be finite, or fit with nan_policy=\"omit\" to allow NaN"
                      : "values must be finite");
}

void Data::check_all() const {
  check_weights();
  check_values(y, "Y");
  check_values(x, "X");
}

Vector Data::raw_row(Index i) const {
  Vector row = x.middle_rows(i, 1).to_matrix();
  if (x_origin) row += *x_origin;
  return row;
}

Matrix Data::entry_weights(Index first, Index count) const {
  if (weights.empty()) return Matrix::Ones(count, n_targets());
  return weights.middle_rows(first, count).to_matrix().replicate(1, n_targets() / weights.cols);
}

}  // namespace ridgekit

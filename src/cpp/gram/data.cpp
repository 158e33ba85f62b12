#include "gram/data.hpp"

#include "runtime/errors.hpp"
#include "runtime/simd.hpp"

namespace ridgekit {

void Data::check_weights() const {
  if (const auto bad = find_entry(weights, [](double w) { return !(w >= 0 && w < kInfinity); }))
    throw bad_value(
        "sample_weight", bad->value, weights.lazy || weights.row_stride ? bad->row : kNoIndex,
        weights.cols > 1 ? bad->col : kNoIndex, "weights must be finite and not negative");
}

void Data::check_values(const ArrayView& array, const char* name) const {
  const auto bad = omit_nan ? find_entry(array, [](double value) { return std::isinf(value); })
                            : find_entry(array, [](double value) { return !std::isfinite(value); });
  if (!bad) return;
  throw bad_value(name, bad->value, bad->row, array.cols > 1 ? bad->col : kNoIndex,
                  std::isnan(bad->value)
                      ? "values must be finite, or fit with nan_policy=\"omit\" to allow NaN"
                      : "values must be finite");
}

void Data::check_all() const {
  check_weights();
  check_values(y, "Y");
  check_values(x, "X");
}

bool has_non_finite(const double* values, Index size) {
  using namespace simd;
  Vec zero_or_nan{};
  for (Index i = 0; i < size; i += kLanes)
    zero_or_nan += load_first(values + i, std::min<Index>(kLanes, size - i)) * 0.0;
  return std::isnan(sum(zero_or_nan));
}

Matrix Data::entry_weights(Index first, Index count) const {
  if (weights.empty()) return Matrix::Ones(count, n_targets());
  return weights.middle_rows(first, count).to_matrix().replicate(1, n_targets() / weights.cols);
}

double log_sum_of_positive(const Vector& weights) {
  const Vector counted = (weights.array() > 0).select(weights, 1);
  return counted.array().log().sum();
}

}  // namespace ridgekit

#include "model/problems.hpp"

#include <bit>
#include <string_view>
#include <utility>

#include "data/data.hpp"
#include "linalg/product.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {

std::string method_name(unsigned methods) {
  static constexpr std::string_view kNames[] = {"kronecker",
                                                "coupled",
                                                "dual",
                                                "cholesky",
                                                "tridiagonal",
                                                "eigen",
                                                "low-rank",
                                                "qr",
                                                "pivoted-qr",
                                                "refinement",
                                                "conjugate-gradient",
                                                "coordinate-descent",
                                                "unconverged",
                                                "elimination",
                                                "float32",
                                                "int16"};
  std::string name;
  for (; methods != 0; methods &= methods - 1) {
    if (!name.empty()) name += '+';
    name += kNames[std::countr_zero(methods)];
  }
  return name;
}

Matrix Problems::from_targets(const ArrayView& per_target) const {
  Matrix values = rotation.size() ? product(per_target, rotation) : per_target.to_matrix();
  if (targets.empty()) return values;
  return take_columns(values, targets);
}

Problems Problems::subset(std::span<const Index> columns) const {
  Problems part{take_columns(shifts, columns)};
  for (const Index c : columns) part.targets.push_back(targets.empty() ? c : targets[c]);
  if (prior_mean.size()) part.prior_mean = take_columns(prior_mean, columns);
  if (rotation.size() && part.size() <= rotation.cols())
    part.rotation = take_columns(rotation, std::exchange(part.targets, {}));
  else
    part.rotation = rotation;
  return part;
}

Solution::Solution(Index n_features, Index n_columns)
    : coef(zeros(n_features, n_columns)),
      intercept(Vector::Zero(n_columns)),
      is_rank_deficient(n_columns) {}

void Solution::put(const Solution& part, std::span<const Index> columns) {
  put_columns(part.coef, columns, coef);
  put_columns(part.intercept, columns, intercept);
  for (size_t c = 0; c < columns.size(); ++c)
    is_rank_deficient[columns[c]] = part.is_rank_deficient[c];
  methods |= part.methods;
}

Solution require_finite(Solution solution) {
  const auto require = [](const double* values, Index size) {
    if (has_non_finite(values, size))
      throw out_of_range("the fit of Y on X from prior_mean", "too large");
  };
  const Matrix& coef = solution.coef;
  parallel_ranges(
      coef.size(), 1, threads_for(2.0 * coef.size()),
      [&](Index, Index begin, Index end) { require(coef.data() + begin, end - begin); });
  require(solution.intercept.data(), solution.intercept.size());
  return solution;
}

Indices path_columns(const Indices& targets, Index n_scales, Index n_targets) {
  Indices columns;
  for (Index s = 0; s < n_scales; ++s)
    for (const Index t : targets) columns.push_back(s * n_targets + t);
  return columns;
}

}  // namespace ridgekit

#include "solve/resumable.hpp"

#include "solve/solve.hpp"

namespace ridgekit {
namespace {

// Every fitted estimator holds a square matrix of this side at most.
constexpr Index kMostSummarisedColumns = 500;
// Rows times columns squared, up to which a second pass takes about 0.1 ms.
constexpr double kMostSecondPassWork = 2e6;

}  // namespace

ResumableFit solve_resumably(const Data& data, const Model& model) {
  const DataRows rows(data);
  const Index n = rows.n_rows, q = rows.n_columns();
  if (q > kMostSummarisedColumns || !data.noise.empty() || data.weights.cols > 1 || data.omit_nan)
    return {solve(data, model), {}};
  ResumableFit fit{Solution(0, 0), {}};
  if (prefers_dual(rows, model.feature_prior)) {
    fit.solution = solve(data, model);
  } else {
    Design design = checked_design(rows, model);
    fit.solution = solve(design, model, Vector::Ones(1));
    fit.rows = Summary::from_gram(design.moments());
  }
  if (!fit.rows && double(std::max(n, q)) * q * q <= kMostSecondPassWork)
    fit.rows.emplace(rows.n_features, rows.n_targets).add(rows);
  return fit;
}

}  // namespace ridgekit

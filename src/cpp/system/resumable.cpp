#include "system/resumable.hpp"

#include "factor/cholesky_factor.hpp"
#include "linalg/qr.hpp"
#include "system/primal.hpp"
#include "system/solve.hpp"

namespace ridgekit {
namespace {

// Every fitted estimator holds a square matrix of this side at most.
constexpr Index kMostSummarisedColumns = 500;
// Rows times columns squared, up to which a second pass takes about 0.1 ms.
constexpr double kMostSecondPassWork = 2e6;

std::optional<StreamSummary> stream_from_gram(PrimalSystem& system, const Model& model) {
  const Moments& moments = system.summary().moments();
  // Without a shift, the fit has factorised the Gram matrix itself.
  if (model.rotation.shifts.minCoeff() > 0) return StreamSummary::from_gram(moments);
  const Factor* const factor = system.ladder().cholesky(0);
  // The ladder refuses a constant column, which a stream does not mind.
  if (!factor && rank_limit(moments, Penalty(model.feature_prior), 0) < kDirectLimit)
    return StreamSummary::from_gram(moments);
  if (!factor || factor->condition(0) > kDirectLimit) return {};
  return StreamSummary::from_gram(moments, &static_cast<const CholeskyFactor*>(factor)->r);
}

}  // namespace

ResumableFit solve_resumably(const Data& data, const Model& model) {
  const DataRows rows(data);
  const Index n = rows.n_rows, q = rows.n_columns();
  if (q > kMostSummarisedColumns || !data.noise.empty() || data.weights.cols > 1 || data.omit_nan)
    return {solve(data, model), {}};
  const bool affords_pass = double(std::max(n, q)) * q * q <= kMostSecondPassWork;
  ResumableFit fit{Solution(0, 0), {}};
  if (const Plan route = plan_for(rows, model, Need::coefficients); route.form == Form::primal) {
    // A triangle about zero would lose digits to large means, so it comes from the stream's.
    std::optional<Summary> centred;
    const auto about_mean = [&]() -> Summary& {
      if (centred) return *centred;
      Moments means = summarise(rows, true, Extent::none);
      means.products.resize(rows.n_features, 0);
      return centred.emplace(rows, std::move(means));
    };
    const std::function about_zero = [&] {
      Triangle triangle = about_mean().triangle();
      const Moments& moments = centred->moments();
      const Vector mean = std::sqrt(moments.total_weight) * moments.mean().head(q);
      triangle.residual_squares += absorb_rows(mean, triangle.r);
      return triangle;
    };
    const bool shares = affords_pass && !model.fit_intercept;
    PrimalSystem system(
        Summary(rows, summarise(rows, model.fit_intercept), shares ? about_zero : nullptr),
        Penalty(model.feature_prior), route.rules);
    fit.solution = solve(system, model);
    Summary& summary = system.summary();
    if (!summary.has_triangle() || !affords_pass) fit.rows = stream_from_gram(system, model);
    if (!fit.rows && affords_pass)
      fit.rows = StreamSummary::from_triangle(shares ? about_mean() : summary);
  } else {
    fit.solution = solve(data, model);
    // These forms of a sparse X have no Gram matrix, but it takes little more than a pass.
    if (route.form != Form::dual && n >= rows.n_features)
      fit.rows = StreamSummary::from_gram(summarise(rows, model.fit_intercept));
  }
  if (!fit.rows && affords_pass) fit.rows.emplace(rows.n_features, rows.n_targets).add(rows);
  return fit;
}

}  // namespace ridgekit

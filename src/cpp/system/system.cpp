#include "system/system.hpp"

#include "data/centred_parts.hpp"
#include "linalg/product.hpp"
#include "system/dual.hpp"
#include "system/eliminated.hpp"
#include "system/iterative.hpp"
#include "system/primal.hpp"

namespace ridgekit {

std::unique_ptr<System> System::of(const DataRows& rows, const Semidefinite& prior,
                                   bool fit_intercept, const Plan& plan) {
  if (plan.form == Form::iterative)
    return std::make_unique<IterativeSystem>(rows, prior, fit_intercept);
  if (plan.form == Form::eliminated)
    return std::make_unique<EliminatedSystem>(rows, prior, fit_intercept, plan.rules);
  if (plan.form == Form::dual)
    return std::make_unique<DualSystem>(rows, prior, fit_intercept, plan.rules, plan.rounded);
  if (plan.defers_gram)
    return std::make_unique<PrimalSystem>(
        Summary(rows, summarise(rows, fit_intercept, Extent::none)), Penalty(prior), plan.rules);
  return std::make_unique<PrimalSystem>(Summary(rows, fit_intercept, plan.rounded.has_value()),
                                        Penalty(prior), plan.rules, plan.rounded);
}

Solution System::shortest_by_refit(const DataRows& rows, bool fit_intercept, ConstMatrixRef coef) {
  const Data& data = rows.data();
  const Vector weights = rows.all_weights();
  // About the mean, so that a large one does not round the fitted values.
  const Moments moments = summarise(rows, fit_intercept, Extent::none);
  const Matrix fitted = CentredParts(data.x, moments.origin, moments.offset).times(coef);
  const DataRows refit({data.x, fitted, weights.transpose(), {}, data.omit_nan, data.x_origin});
  Solution shortest = fit(refit, {Vector::Zero(coef.cols())});
  shortest.intercept += product(moments.mean().head(coef.rows()).eval(), coef);
  return shortest;
}

Solution solve_problems(const DataRows& rows, const Semidefinite& prior, const Problems& problems,
                        bool fit_intercept) {
  const Plan route = plan(Job::of(rows, prior, problems));
  return System::of(rows, prior, fit_intercept, route)->fit(problems);
}

}  // namespace ridgekit

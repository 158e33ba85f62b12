#include "system/system.hpp"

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
  return std::make_unique<PrimalSystem>(Summary(rows, fit_intercept, plan.rounded.has_value()),
                                        Penalty(prior), plan.rules, plan.rounded);
}

Solution System::shortest_by_refit(const DataRows& rows, bool fit_intercept, ConstMatrixRef coef) {
  const Matrix fitted = product(rows.data().x, coef);
  const Vector weights = rows.all_weights();
  const DataRows refit({rows.data().x, fitted, weights.transpose(), {}, rows.data().omit_nan});
  return solve_problems(refit, Semidefinite(coef.rows()), {Vector::Zero(coef.cols())},
                        fit_intercept);
}

Solution solve_problems(const DataRows& rows, const Semidefinite& prior, const Problems& problems,
                        bool fit_intercept) {
  const Plan route = plan(Job::of(rows, prior, problems));
  return System::of(rows, prior, fit_intercept, route)->fit(problems);
}

}  // namespace ridgekit

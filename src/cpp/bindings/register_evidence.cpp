#include "batch/pool.hpp"
#include "bindings/register.hpp"
#include "evidence/evidence.hpp"
#include "system/evidence_plan.hpp"

namespace ridgekit {
namespace {

// The Term of _input/penalties.py.
struct TermViews {
  std::span<const Index> columns;
  ArrayView matrix;
  std::string name;
};

}  // namespace

void register_evidence(py::module_& module) {
  module.def("maximize_evidence", [](const py::tuple& rows, const py::tuple& arguments,
                                     const py::list& penalties, bool is_per_target) {
    std::vector<TermViews> views;
    for (const py::handle term : penalties)
      views.push_back({indices_of(term.attr("columns")), row_view_of(term.attr("matrix")),
                       term.attr("name").cast<std::string>()});
    const RowCovariance covariance = row_covariance_from(rows);
    BestEvidence best = fit_without_gil(rows, arguments, [&](const Data& data, Model model) {
      std::vector<PenaltyTerm> terms;
      for (const auto& [columns, matrix, name] : views)
        terms.push_back(
            {{columns.begin(), columns.end()}, Semidefinite(matrix, std::ssize(columns), name)});
      return maximize_evidence(data, covariance, std::move(model), terms, is_per_target);
    });
    if (view_of(rows.attr("x")).type == ScalarType::float32)
      require_single_range(best.posterior.solution);
    return py::dict(
        "alphas"_a = to_array(best.alphas), "penalty_dof"_a = to_array(best.penalty_dof),
        "noise_precision"_a = to_array(best.noise_precision), "ends"_a = to_array(best.ends),
        "idle"_a = to_array(best.idle), "is_converged"_a = best.is_converged,
        "is_proper"_a = best.is_proper,
        "posterior"_a = to_record(std::move(best.posterior), is_vector(rows.attr("y"))));
  });
  module.def("plan_evidence", [](Index n_rows, Index n_features, Index n_levels, Index n_penalties,
                                 Index n_searches, bool is_diagonal) {
    const EvidencePlan route = plan_evidence({.n_rows = n_rows,
                                              .n_features = n_features,
                                              .n_problems = n_searches,
                                              .n_shifts = n_searches,
                                              .need = Need::variances,
                                              .is_sparse = n_levels > 0,
                                              .has_diagonal_prior = is_diagonal,
                                              .profile = {.disjoint = {0, n_levels}}},
                                             n_penalties);
    const bool is_dual =
        n_penalties > 1 ? n_penalties <= route.most_bands : route.spectrum.form == Form::dual;
    return route.elimination_cost ? "eliminated" : is_dual ? "dual" : "primal";
  });
  module.def("pool_groups", [](const py::tuple& rows, const py::tuple& labels, py::handle varying,
                               bool fit_intercept) {
    const Data data = data_from(rows);
    const auto codes = indices_of(labels.attr("codes"_name)),
               groups = indices_of(labels.attr("ranks"_name)), columns = indices_of(varying);
    PooledGroups found = without_gil([&] {
      return pool_groups(data, Grouping(codes, groups), {columns.begin(), columns.end()},
                         fit_intercept);
    });
    return py::dict("coef"_a = adopt(std::move(found.coef)),
                    "coef_std"_a = adopt(std::move(found.coef_std)),
                    "counts"_a = to_array(found.counts),
                    "between_covariance"_a = to_array(found.between_covariance),
                    "is_converged"_a = found.is_converged, "is_determined"_a = found.is_determined,
                    "mean"_a = to_record(found.mean, is_vector(rows.attr("y"))));
  });
}

}  // namespace ridgekit

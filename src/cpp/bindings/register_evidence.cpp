#include "batch/pool.hpp"
#include "bindings/register.hpp"
#include "evidence/evidence.hpp"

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
    const BestEvidence best = fit_without_gil(rows, arguments, [&](const Data& data, Model model) {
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
        "is_converged"_a = best.is_converged, "is_proper"_a = best.is_proper,
        "posterior"_a = to_record(best.posterior, is_vector(rows.attr("y"))));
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
                    "is_converged"_a = found.is_converged,
                    "mean"_a = to_record(found.mean, is_vector(rows.attr("y"))));
  });
}

}  // namespace ridgekit

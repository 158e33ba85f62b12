#include "bindings/register.hpp"
#include "inference/factorized.hpp"
#include "system/correlated.hpp"

namespace ridgekit {

void register_system(py::module_& module) {
  // Local, since the modules of several instruction sets may be loaded together.
  py::class_<Factorized>(module, "Factorized", py::module_local())
      .def(py::init([](const py::tuple& rows, const py::tuple& model) {
             return without_gil([data = data_from(rows), covariance = row_covariance_from(rows),
                                 arguments = model_from(model)] {
               return std::make_unique<Factorized>(data, covariance, arguments);
             });
           }),
           py::keep_alive<1, 2>())
      .def("solve",
           [](const Factorized& system, py::handle y, py::handle prior_mean, bool is_single) {
             Solution solution = without_gil([&, targets = view_of(y), mean = view_of(prior_mean)] {
               return system.solve(targets, mean);
             });
             if (is_single) require_single_range(solution);
             return to_record(std::move(solution), is_vector(y));
           })
      .def("posterior",
           [](const Factorized& system, py::handle y, py::handle prior_mean, bool is_single,
              const py::tuple& rule) {
             const ErrorRequest errors = error_request_from(rule);
             const Posterior found =
                 without_gil([&, targets = view_of(y), mean = view_of(prior_mean)] {
                   return system.posterior(targets, mean, errors);
                 });
             if (is_single) require_single_range(found.solution);
             return to_record(found, is_vector(y));
           })
      .def("leverages", [](const Factorized& system) {
        return to_array(without_gil([&] { return system.leverages(); }));
      });
  module.def("solve_correlated", [](const py::tuple& rows, const py::tuple& model,
                                    py::handle alphas) {
    const Vector scales = read_alphas(row_view_of(alphas), "alphas");
    const RowCovariance covariance = row_covariance_from(rows);
    return path_to_record(fit_without_gil(rows, model, [&](const Data& data, const Model& checked) {
      Solution path = solve_correlated(data, covariance, checked, scales);
      if (data.x.type == ScalarType::float32) require_single_range(path);
      return path;
    }));
  });
  module.def("set_largest_direct_side", set_largest_direct_side);
  module.def(
      "plan",
      [](Index n_rows, Index n_features, Index n_problems, Index n_shifts, const std::string& need,
         bool is_sparse, bool has_diagonal_prior, bool is_penalised, bool has_rows, bool is_kernel,
         bool has_even_weights, double per_row, Index n_levels, bool is_single, bool is_plain) {
        const Need needed = need == "leverages"   ? Need::leverages
                            : need == "variances" ? Need::variances
                                                  : Need::coefficients;
        // Entries that are spread evenly, of which each row has one among the levels.
        const double n_entries = per_row * n_rows;
        const SparseProfile profile{
            n_entries, per_row * n_entries, n_entries * n_entries / n_features, 0, {0, n_levels}};
        Job job{n_rows,   n_features, n_problems,         n_shifts,
                needed,   is_sparse,  has_diagonal_prior, is_penalised,
                has_rows, is_kernel,  has_even_weights,   profile};
        job.type = is_single ? ScalarType::float32 : ScalarType::float64;
        job.is_plain = is_plain;
        const Plan route = plan(job);
        const auto many = route.many.value_or(ManyTargets{});
        constexpr const char* kForms[] = {"primal", "dual", "iterative", "eliminated"};
        return py::dict("form"_a = kForms[static_cast<int>(route.form)],
                        "gram_limit"_a = route.rules.gram_limit,
                        "shares_shifts"_a = route.rules.shares_shifts, "cost"_a = route.cost,
                        "most_rank"_a = route.most_rank, "is_rounded"_a = route.rounded.has_value(),
                        "direct_limit"_a = route.rules.direct_limit,
                        "is_many"_a = route.many.has_value(), "solves_rows"_a = many.solves_rows,
                        "is_single"_a = many.is_single, "has_single_gram"_a = many.has_single_gram);
      },
      "n_rows"_a, "n_features"_a, "n_problems"_a = 1, "n_shifts"_a = 1, "need"_a = "coefficients",
      "is_sparse"_a = false, "has_diagonal_prior"_a = true, "is_penalised"_a = true,
      "has_rows"_a = true, "is_kernel"_a = false, "has_even_weights"_a = true, "per_row"_a = 10,
      "n_levels"_a = 1, "is_single"_a = false, "is_plain"_a = false);
  module.def("plan_folds", [](Index n_rows, Index n_features, Index n_targets, Index n_shifts,
                              Index n_folds, bool is_penalised) {
    constexpr const char* kRoutes[] = {"apart", "row_space", "whole_dual"};
    const Job job{.n_rows = n_rows,
                  .n_features = n_features,
                  .n_problems = n_targets * n_shifts,
                  .n_shifts = n_shifts,
                  .is_penalised = is_penalised};
    return kRoutes[static_cast<int>(plan_folds(job, {n_folds, n_rows, true}))];
  });
}

}  // namespace ridgekit

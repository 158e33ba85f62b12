#include "bindings/register.hpp"
#include "bindings/splits.hpp"
#include "model/observed.hpp"
#include "select/search.hpp"

namespace ridgekit {
namespace {

Metric metric_named(const std::string& name) {
  using enum Metric;
  constexpr std::pair<std::string_view, Metric> kMetrics[] = {{"summed_squares", summed_squares},
                                                              {"squared_error", squared_error},
                                                              {"root_error", root_error},
                                                              {"absolute_error", absolute_error},
                                                              {"r2", r2},
                                                              {"correlation", correlation},
                                                              {"accuracy", accuracy},
                                                              {"label_accuracy", label_accuracy}};
  for (const auto& [known, metric] : kMetrics)
    if (known == name) return metric;
  throw py::key_error(name);
}

std::unique_ptr<Search> make_search(const py::tuple& rows, const py::tuple& model,
                                    py::handle alphas, const py::list& pairs) {
  const Vector scales = read_alphas(row_view_of(alphas), "alphas");
  const std::vector<Split> splits = splits_from(pairs);
  return fit_without_gil(rows, model, [&](const Data& data, Model checked) {
    return std::make_unique<Search>(data, std::move(checked), scales, splits);
  });
}

}  // namespace

void register_validate(py::module_& module) {
  py::class_<Search>(module, "Search", py::module_local())
      .def(py::init(&make_search), "data"_a, "model"_a, "alphas"_a, "splits"_a,
           py::keep_alive<1, 2>(), py::keep_alive<1, 5>())
      .def(
          "score",
          [](Search& search, const std::string& name, bool keeps_errors) {
            Matrix errors;
            const Scores found = without_gil([&, metric = metric_named(name)] {
              return search.score(metric, keeps_errors ? &errors : nullptr);
            });
            return dict_of(
                {{"totals"_name, to_array(found.totals)},
                 {"weights"_name, to_array(found.weights)},
                 {"errors"_name, adopt(std::move(errors))},
                 {"is_rank_deficient"_name, py::bool_(found.notes.is_rank_deficient)},
                 {"method"_name, py::str(method_name(found.notes.methods))},
                 {"is_converged"_name, py::bool_(!(found.notes.methods & kUnconverged))}});
          },
          "metric"_a, "keeps_errors"_a = false)
      .def(
          "errors",
          [](Search& search, Index split, Index first, Index count) {
            Matrix errors;
            const FitNotes notes =
                without_gil([&] { return search.errors(split, {first, count}, errors); });
            return py::dict("errors"_a = adopt(std::move(errors)),
                            "is_converged"_a = !(notes.methods & kUnconverged));
          },
          "split"_a, "first"_a, "count"_a)
      .def(
          "path",
          [](Search& search, Index split, Index first, Index count) {
            return path_to_record(without_gil([&] { return search.path(split, {first, count}); }));
          },
          "split"_a, "first"_a, "count"_a)
      .def(
          "refit",
          [](Search& search, const py::tuple& rows, const py::tuple& model) {
            Solution fit = fit_without_gil(rows, model, [&](const Data&, Model best) {
              return search.refit(std::move(best));
            });
            if (data_from(rows).x.type == ScalarType::float32) require_single_range(fit);
            return to_record(std::move(fit), false);
          },
          "data"_a, "model"_a);
  module.def("usable_counts", [](const py::tuple& rows, const py::tuple& model) {
    return to_array(fit_without_gil(rows, model, [](const Data& data, const Model& checked) {
      return usable_counts(data, checked);
    }));
  });
}

}  // namespace ridgekit

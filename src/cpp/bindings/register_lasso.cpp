#include "bindings/register.hpp"
#include "bindings/splits.hpp"
#include "lasso/lasso_search.hpp"

namespace ridgekit {
namespace {

py::object lasso_record(const LassoPath& path) {
  return record_class("LassoPath")("path"_a = path_to_record(path.solution),
                                   "sweeps"_a = to_array(path.sweeps),
                                   "gaps"_a = to_array(path.gaps));
}

void register_lasso_search(py::module_& module) {
  py::class_<LassoSearch>(module, "LassoSearch", py::module_local())
      .def(py::init([](const py::tuple& rows, const py::list& pairs, bool fit_intercept,
                       bool is_positive, double tolerance, Index max_sweeps, Index n_alphas) {
             return without_gil([&, data = data_from(rows), splits = splits_from(pairs)] {
               return std::make_unique<LassoSearch>(data, fit_intercept, is_positive,
                                                    Stopping{tolerance, max_sweeps}, splits,
                                                    n_alphas);
             });
           }),
           py::keep_alive<1, 2>(), py::keep_alive<1, 3>())
      .def("entry_point",
           [](const LassoSearch& search) {
             return without_gil([&] { return search.entry_point(); });
           })
      .def("errors",
           [](const LassoSearch& search, py::handle ratios, py::handle alphas) {
             auto found =
                 without_gil([&, shares = vector_from(ratios), grid = matrix_from(alphas)] {
                   return search.errors(shares, grid);
                 });
             return py::dict("means"_a = adopt(std::move(found.means)),
                             "is_converged"_a = found.is_converged);
           })
      .def("fit", [](const LassoSearch& search, double ratio, double alpha, bool is_single) {
        const LassoPath path = without_gil([&] { return search.fit(ratio, alpha); });
        if (is_single) require_single_range(path.solution);
        return lasso_record(path);
      });
}

}  // namespace

void register_lasso(py::module_& module) {
  module.def("solve_lasso",
             [](const py::tuple& rows, const py::tuple& model, py::handle l1, py::handle scales,
                py::handle start, bool is_positive, double tolerance, Index max_sweeps) {
               LassoArguments arguments{read_alphas(row_view_of(l1), "l1"),
                                        read_alphas(row_view_of(scales), "alphas"),
                                        matrix_from(start),
                                        is_positive,
                                        {tolerance, max_sweeps}};
               const LassoPath path =
                   fit_without_gil(rows, model, [&](const Data& data, const Model& checked) {
                     if (arguments.l1.size() == 1)
                       arguments.l1.setConstant(data.n_features(), double{arguments.l1[0]});
                     LassoPath found = solve_lasso(data, checked, arguments);
                     if (data.x.type == ScalarType::float32) require_single_range(found.solution);
                     return found;
                   });
               return lasso_record(path);
             });
  register_lasso_search(module);
}

}  // namespace ridgekit

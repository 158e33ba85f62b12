#include "bindings/register.hpp"
#include "lasso/lasso.hpp"

namespace ridgekit {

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
               return record_class("LassoPath")("path"_a = path_to_record(path.solution),
                                                "sweeps"_a = to_array(path.sweeps),
                                                "gaps"_a = to_array(path.gaps));
             });
}

}  // namespace ridgekit

#include "bindings/register.hpp"
#include "model/predict.hpp"
#include "system/design_factor.hpp"
#include "system/resumable.hpp"
#include "system/solve.hpp"

namespace ridgekit {
namespace {

py::tuple solve_views(const Data& data, const ModelArguments& arguments, bool vector_target) {
  std::optional<Solution> solution;
  without_gil(
      [&] { solution = solve(data, Model(arguments, data.n_features(), data.n_targets())); });
  if (data.x.type == ScalarType::float32) require_single_range(*solution);
  return to_record(std::move(*solution), vector_target);
}

// (solution, summary or None)
py::tuple solve_views_resumably(const Data& data, const ModelArguments& arguments,
                                bool vector_target) {
  ResumableFit fit = without_gil(
      [&] { return solve_resumably(data, Model(arguments, data.n_features(), data.n_targets())); });
  if (data.x.type == ScalarType::float32) require_single_range(fit.solution);
  return py::make_tuple(to_record(fit.solution, vector_target),
                        fit.rows ? py::object(to_state(std::move(*fit.rows), 0)) : py::none());
}

// The rows of an exact, non-empty float ndarray with this many axes; otherwise 0.
Index plain_rows(py::handle object, Index fewest_axes, Index most_axes) {
  if (Py_TYPE(object.ptr()) != py::detail::npy_api::get().PyArray_Type_) return 0;
  const auto array = py::reinterpret_borrow<py::array>(object);
  const bool is_plain = array.ndim() >= fewest_axes && array.ndim() <= most_axes &&
                        array.size() > 0 &&
                        (array.dtype().num() == py::dtype::num_of<double>() ||
                         array.dtype().num() == py::dtype::num_of<float>());
  return is_plain ? array.shape(0) : 0;
}

// The short way in for arguments that need no conversion, since checking their shapes in Python
// takes longer than a small fit. None for anything else.
template <auto SolveViews>
py::object solve_plain(py::handle x, py::handle y, py::handle alpha, py::handle weights,
                       py::handle fit_intercept) {
  const Index n = plain_rows(x, 2, 2);
  if (n == 0 || plain_rows(y, 1, 2) != n ||
      (!weights.is_none() && plain_rows(weights, 1, 1) != n) ||
      !(PyFloat_Check(alpha.ptr()) || PyLong_CheckExact(alpha.ptr())) ||
      !PyBool_Check(fit_intercept.ptr()))
    return py::none();
  const double value = PyFloat_AsDouble(alpha.ptr());
  if (PyErr_Occurred()) {
    PyErr_Clear();
    return py::none();
  }
  ModelArguments arguments{ArrayView(&value, 1, 1, 1, 1)};
  arguments.fit_intercept = fit_intercept.ptr() == Py_True;
  return SolveViews({view_of(x), view_of(y), view_of(weights)}, arguments, is_vector(y));
}

template <auto SolveViews>
py::tuple solve_tuples(const py::tuple& data, const py::tuple& model) {
  return SolveViews(data_from(data), model_from(model), is_vector(data.attr("y")));
}

}  // namespace

void register_solve(py::module_& module) {
  module.def("solve_plain", solve_plain<solve_views>);
  module.def("solve", solve_tuples<solve_views>);
  module.def("solve_plain_resumably", solve_plain<solve_views_resumably>);
  module.def("solve_resumably", solve_tuples<solve_views_resumably>);
  module.def("solve_with_factor", [](const py::tuple& rows, const py::tuple& model) {
    const FactoredFit fit = fit_without_gil(rows, model, solve_with_factor);
    if (view_of(rows.attr("x")).type == ScalarType::float32) require_single_range(fit.solution);
    return record_class("FactoredFit")(
        "solution"_a = to_record(fit.solution, is_vector(rows.attr("y"))),
        "factor"_a = to_array(fit.factor), "rank"_a = fit.rank);
  });
  module.def("singular_values", [](py::handle factor) {
    return to_array(
        without_gil([view = view_of(factor)] { return singular_values(view.to_matrix()); }));
  });
  module.def("solve_path", [](const py::tuple& rows, const py::tuple& model, py::handle alphas) {
    const Vector scales = read_alphas(row_view_of(alphas), "alphas");
    return path_to_record(fit_without_gil(rows, model, [&](const Data& data, const Model& checked) {
      Solution path = solve(data, checked, scales);
      if (data.x.type == ScalarType::float32) require_single_range(path);
      return path;
    }));
  });
  module.def("predict", [](py::handle x, py::handle coef, py::handle intercept, bool allow_nan,
                           py::handle out) {
    const ArrayView rows = view_of(x), slopes = view_of(coef), intercepts = row_view_of(intercept);
    auto result = matrix_map(out);
    without_gil([&] { predict(rows, slopes, intercepts, allow_nan, result); });
  });
}

}  // namespace ridgekit

#include "bindings/plain_arrays.hpp"
#include "bindings/register.hpp"
#include "model/predict.hpp"
#include "runtime/parallel.hpp"
#include "system/design_factor.hpp"
#include "system/resumable.hpp"
#include "system/solve.hpp"
#include "system/stream.hpp"

namespace ridgekit {
namespace {

// A fit to so few values under the plain prior takes microseconds, and so keeps the GIL.
constexpr Index kMostBriefValues = 2048;

py::tuple solve_views(const Data& data, const ModelArguments& arguments, bool vector_target) {
  const bool is_brief =
      data.n_samples() * (data.n_features() + data.n_targets()) <= kMostBriefValues &&
      arguments.prior_precision.empty() && arguments.noise.empty() &&
      arguments.prior_target_precision.empty() && data.noise.empty() && !data.x.lazy;
  // Never freed, since a daemon thread may still be fitting at exit.
  static const Vector& one_scale = *new Vector(Vector::Ones(1));
  std::optional<Solution> solution;
  const auto fit = [&] {
    solution = solve(data, Model(arguments, data.n_features(), data.n_targets()), one_scale);
  };
  is_brief ? fit() : without_gil(fit);
  if (data.x.type == ScalarType::float32) require_single_range(*solution);
  return to_record(std::move(*solution), vector_target);
}

RecordType resumable_type("ridgekit._records", "ResumableFit", "solution stream");

py::tuple solve_views_resumably(const Data& data, const ModelArguments& arguments,
                                bool vector_target) {
  ResumableFit fit = without_gil(
      [&] { return solve_resumably(data, Model(arguments, data.n_features(), data.n_targets())); });
  if (data.x.type == ScalarType::float32) require_single_range(fit.solution);
  return resumable_type({to_record(fit.solution, vector_target),
                         fit.rows ? py::cast(Stream(std::move(*fit.rows))) : py::none()});
}

// None for arguments that are not plain. `arguments` has the rest of the model.
template <auto SolveViews>
py::object solve_plain_with(ModelArguments&& arguments, py::handle x, py::handle y,
                            py::handle alpha, py::handle weights, py::handle fit_intercept) {
  const auto data = plain_data(x, y, weights);
  const auto strength = plain_number(alpha);
  if (!data || !strength || !PyBool_Check(fit_intercept.ptr())) return py::none();
  arguments.alpha = ArrayView(&*strength, 1, 1, 1, 1);
  arguments.fit_intercept = fit_intercept.ptr() == Py_True;
  return SolveViews(*data, arguments, is_vector(y));
}

template <auto SolveViews>
py::object solve_plain(py::handle x, py::handle y, py::handle alpha, py::handle weights,
                       py::handle fit_intercept) {
  return solve_plain_with<SolveViews>({}, x, y, alpha, weights, fit_intercept);
}

py::object solve_plain_with_prior(py::handle x, py::handle y, py::handle alpha, py::handle weights,
                                  py::handle fit_intercept, py::handle mean, py::handle precision) {
  if (plain_rows(x, 2, 2) == 0 || plain_rows(y, 1, 2) == 0) return py::none();
  const Index p = view_of(x).cols, y_axes = is_vector(y) ? 1 : 2;
  if (!mean.is_none() &&
      (plain_rows(mean, y_axes, y_axes) != p || view_of(mean).cols != view_of(y).cols))
    return py::none();
  if (!precision.is_none() &&
      (plain_rows(precision, 1, 2) != p || row_view_of(precision).cols != p))
    return py::none();
  return solve_plain_with<solve_views>(
      {.alpha = {}, .prior_mean = view_of(mean), .prior_precision = row_view_of(precision)}, x, y,
      alpha, weights, fit_intercept);
}

template <auto SolveViews>
py::tuple solve_tuples(const py::tuple& data, const py::tuple& model) {
  return SolveViews(data_from(data), model_from(model), is_vector(data.attr("y"_name)));
}

// With a last axis for the targets only if `coef` has one. `intercept` is an array or a float.
py::array predictions(py::handle x, py::handle coef, py::handle intercept, bool allow_nan,
                      bool is_single_fit) {
  const ArrayView rows = view_of(x), slopes = view_of(coef);
  const bool is_scalar = PyFloat_Check(intercept.ptr());
  const double level = is_scalar ? PyFloat_AS_DOUBLE(intercept.ptr()) : 0;
  const ArrayView intercepts =
      is_scalar ? ArrayView(&level, 1, slopes.cols, 0, 0) : row_view_of(intercept);
  const bool is_single = is_single_fit && rows.type == ScalarType::float32;
  const Index shape[] = {rows.rows, slopes.cols};
  py::array out = new_array(is_single ? py::dtype::of<float>() : py::dtype::of<double>(),
                            std::span(shape, is_vector(coef) ? 1 : 2));
  without_gil([&, values = out.mutable_data()] {
    if (is_single)
      predict(rows, slopes, intercepts, allow_nan, static_cast<float*>(values));
    else
      predict(rows, slopes, intercepts, allow_nan, static_cast<double*>(values));
  });
  return out;
}

// A float32 copy in C order, whose page faults the threads share.
py::array to_single(py::handle matrix) {
  constexpr Index kRows = 128;
  const ArrayView from = view_of(matrix);
  const Index shape[] = {from.rows, from.cols};
  py::array out = new_array(py::dtype::of<float>(), std::span(shape));
  without_gil([&, to = static_cast<float*>(out.mutable_data())] {
    parallel_ranges(
        from.rows, 8, threads_for(8.0 * from.rows * from.cols), [&](Index, Index begin, Index end) {
          for (Index i = begin; i < end; i += kRows)
            from.middle_rows(i, std::min(kRows, end - i)).copy_to(to + i * from.cols, from.cols);
        });
  });
  return out;
}

}  // namespace

void register_solve(py::module_& module) {
  module.def("solve_plain", solve_plain<solve_views>);
  module.def("solve_plain_with_prior", solve_plain_with_prior);
  module.def("solve", solve_tuples<solve_views>);
  module.def("solve_plain_resumably", solve_plain<solve_views_resumably>);
  module.def("solve_resumably", solve_tuples<solve_views_resumably>);
  module.def("solve_with_factor", [](const py::tuple& rows, const py::tuple& model) {
    const FactoredFit fit = fit_without_gil(rows, model, solve_with_factor);
    if (view_of(rows.attr("x"_name)).type == ScalarType::float32)
      require_single_range(fit.solution);
    return record_class("FactoredFit")(
        "solution"_a = to_record(fit.solution, is_vector(rows.attr("y"_name))),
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
  module.def("to_single", to_single);
  module.def("predictions", predictions);
  module.def("plain_predictions",
             [](py::handle x, py::handle coef, py::handle intercept, bool allow_nan,
                bool is_single_fit) -> py::object {
               const auto extent = [](py::handle array, Index axis) {
                 return py::reinterpret_borrow<py::array>(array).shape(axis);
               };
               if (plain_rows(x, 2, 2) == 0 || plain_rows(coef, 1, 2) != extent(x, 1))
                 return py::none();
               const Index k = is_vector(coef) ? 1 : extent(coef, 1);
               if (!PyFloat_Check(intercept.ptr()) && plain_rows(intercept, 1, 1) != k)
                 return py::none();
               return predictions(x, coef, intercept, allow_nan, is_single_fit);
             });
  module.def("predict", [](py::handle x, py::handle coef, py::handle intercept, bool allow_nan,
                           py::handle out) {
    const ArrayView rows = view_of(x), slopes = view_of(coef), intercepts = row_view_of(intercept);
    double* const result = matrix_map(out).data();
    without_gil([&] { predict(rows, slopes, intercepts, allow_nan, result); });
  });
}

}  // namespace ridgekit

#include "batch/grouped.hpp"
#include "batch/predict.hpp"
#include "batch/rolling.hpp"
#include "batch/stacked.hpp"
#include "bindings/register.hpp"

namespace ridgekit {
namespace {

// The step along the first axis of an array that has this many; zero if it is shared.
Index step_of(py::handle object, Index n_axes) {
  if (!py::isinstance<py::array>(object)) return 0;
  const auto array = py::reinterpret_borrow<py::array>(object);
  return array.ndim() == n_axes && array.shape(0) > 1 ? array.strides(0) : 0;
}

Stack stack_of(py::handle array) { return {row_view_of(array), step_of(array, 3)}; }

template <class Value>
Value* pointer_to(py::handle array) {
  return array.is_none() ? nullptr
                         : static_cast<Value*>(
                               const_cast<void*>(py::reinterpret_borrow<py::array>(array).data()));
}

// Every array of `model` has three axes, or is a shared vector. `fields` is the dictionary that
// Fits keeps. Returns whether every problem has enough rows for each target, and full rank.
bool with_members(const Data& data, const py::tuple& model, const py::dict& fields,
                  const py::tuple& request, FunctionRef<void(const MemberSolver&)> solve) {
  const StackedModel stacked{stack_of(model.attr("alpha"_name)),
                             stack_of(model.attr("noise"_name)),
                             stack_of(model.attr("prior_mean"_name)),
                             stack_of(model.attr("prior_precision"_name)),
                             stack_of(model.attr("prior_target_precision"_name)),
                             model.attr("noise_is_covariance"_name).cast<bool>(),
                             model.attr("fit_intercept"_name).cast<bool>()};
  const auto field = [&](py::handle name) {
    PyObject* const found = PyDict_GetItem(fields.ptr(), name.ptr());
    return found ? pointer_to<double>(found) : nullptr;
  };
  const py::array counts = fields["n_samples"_name];
  const Outputs outputs{data.n_features(),
                        data.n_targets(),
                        data.n_targets(),
                        pointer_to<bool>(fields["is_deficient"_name]),
                        pointer_to<Index>(counts),
                        counts.shape(1) == 1,
                        field("coef"_name),
                        field("intercept"_name),
                        field("coef_std"_name),
                        field("intercept_std"_name),
                        field("noise_variance"_name),
                        field("rss"_name),
                        field("residual_dof"_name),
                        field("r_squared"_name)};
  const auto min_periods = request.attr("min_periods"_name).cast<Index>();
  const ErrorRule errors = error_rule_from(request.attr("errors"_name));
  return without_gil([&, n_problems = counts.shape(0), n_counts = counts.size()] {
    solve(MemberSolver(stacked, outputs, min_periods, !data.noise.empty(), errors));
    return !std::memchr(outputs.is_rank_deficient, true, n_problems) &&
           std::all_of(outputs.n_samples, outputs.n_samples + n_counts,
                       [&](Index count) { return count >= min_periods; });
  });
}

// From the Labels of _input/labels.py.
auto grouping_from(const py::tuple& labels) {
  return [codes = indices_of(labels.attr("codes"_name)),
          groups = indices_of(labels.attr("ranks"_name))] { return Grouping(codes, groups); };
}

WindowRule window_rule_from(const py::tuple& windows) {
  const py::object times = windows.attr("times"_name), span = windows.attr("span"_name);
  const auto halflife = windows.attr("halflife"_name).cast<double>();
  if (PyFloat_Check(span.ptr()))
    return {nullptr, pointer_to<double>(times), 0, span.cast<double>(), halflife};
  return {pointer_to<std::int64_t>(times), nullptr, span.cast<std::uint64_t>(), 0, halflife};
}

ManyFits fits_from(py::handle coef, py::handle intercept, bool allow_nan) {
  return {matrix_map(coef), matrix_map(intercept), allow_nan};
}

py::array number_objects(const py::array& labels, Index* codes) {
  const py::dict numbers;
  Indices firsts;
  PyObject* const* const items = pointer_to<PyObject*>(labels);
  for (Index i = 0; i < labels.size(); ++i) {
    if (i % 65536 == 0 && PyErr_CheckSignals() != 0) throw py::error_already_set();
    PyObject* const known = PyDict_GetItemWithError(numbers.ptr(), items[i]);
    if (!known && PyErr_Occurred()) throw py::error_already_set();
    codes[i] = known ? PyLong_AsSsize_t(known) : std::ssize(firsts);
    if (known) continue;
    numbers[items[i]] = codes[i];
    firsts.push_back(i);
  }
  return to_array(firsts);
}

}  // namespace

void register_batch(py::module_& module) {
  module.def("solve_batch", [](const py::tuple& rows, const py::tuple& model,
                               const py::dict& fields, const py::tuple& request) {
    const StackedData data{py::ssize_t(py::len(fields["is_deficient"_name])),
                           data_from(rows),
                           step_of(rows.attr("x"_name), 3),
                           step_of(rows.attr("y"_name), 3),
                           step_of(rows.attr("weights"_name), 3),
                           step_of(rows.attr("row_noise"_name), 4)};
    return with_members(data.first, model, fields, request,
                        [&](const MemberSolver& members) { solve_stacked(data, members); });
  });
  module.def("solve_groups",
             [](const py::tuple& rows, const py::tuple& model, const py::dict& fields,
                const py::tuple& request, const py::tuple& labels) {
               const Data data = data_from(rows);
               const auto grouping = grouping_from(labels);
               return with_members(data, model, fields, request, [&](const MemberSolver& members) {
                 solve_grouped(data, grouping(), members);
               });
             });
  module.def(
      "solve_rolling", [](const py::tuple& rows, const py::tuple& model, const py::dict& fields,
                          const py::tuple& request, const py::tuple& windows) {
        const Data data = data_from(rows);
        const WindowRule rule = window_rule_from(windows);
        std::function<Grouping()> grouping;
        if (const py::object labels = windows.attr("labels"_name); !labels.is_none())
          grouping = grouping_from(labels);
        bool* const is_tied = rule.has_times() ? pointer_to<bool>(fields["is_tied"]) : nullptr;
        return with_members(data, model, fields, request, [&](const MemberSolver& members) {
          const auto groups = grouping ? std::optional(grouping()) : std::nullopt;
          const Series series(data.n_samples(), groups ? &*groups : nullptr, rule);
          if (is_tied) series.mark_ties(is_tied);
          solve_rolling(data, series, members);
        });
      });
  module.def("number_labels", [](const py::array& labels, py::handle out) {
    Index* const codes = pointer_to<Index>(out);
    if (labels.dtype().kind() == 'O') return number_objects(labels, codes);
    const Index n = labels.size(), key_bytes = labels.itemsize();
    const char* const keys = pointer_to<char>(labels);
    Indices firsts;
    without_gil([&] { firsts = number_keys(keys, n, key_bytes, codes); });
    return to_array(firsts);
  });
  module.def("lagged_rows", [](const py::tuple& labels, py::handle is_tied, Index lag) {
    return to_array(lagged_rows(grouping_from(labels)(), pointer_to<bool>(is_tied), lag));
  });
  module.def("predict_batch", [](py::handle x, py::handle coef, py::handle intercept,
                                 bool allow_nan, py::handle out) {
    const Stack rows = stack_of(x);
    const ManyFits fits = fits_from(coef, intercept, allow_nan);
    auto result = matrix_map(out);
    without_gil([&] { predict_stacked(rows, fits, result); });
  });
  module.def("predict_chosen", [](py::handle x, py::handle choices, py::handle coef,
                                  py::handle intercept, bool allow_nan, py::handle out) {
    const ArrayView rows = view_of(x);
    const auto chosen = indices_of(choices);
    const ManyFits fits = fits_from(coef, intercept, allow_nan);
    auto result = matrix_map(out);
    without_gil([&] { predict_chosen(rows, chosen, fits, result); });
  });
}

}  // namespace ridgekit

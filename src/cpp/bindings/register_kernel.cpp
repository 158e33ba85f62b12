// Whole kernel matrices, and the fits that only kernels have.
#include "bindings/register.hpp"
#include "kernel/centres.hpp"
#include "kernel/exact.hpp"
#include "kernel/kernel_rungs.hpp"
#include "kernel/low_rank.hpp"
#include "kernel/whole_kernel.hpp"
#include "runtime/memory.hpp"

namespace ridgekit {
namespace {

template <class Scalar>
py::array whole_kernel(py::handle lazy, bool is_symmetric) {
  const ArrayView kernel = view_of(lazy);
  require_memory(double(kernel.rows) * kernel.cols * sizeof(Scalar) / sizeof(double),
                 "the kernel matrix", "compute it for fewer rows at a time");
  py::array_t<Scalar> whole({kernel.rows, kernel.cols});
  without_gil([&, out = whole.mutable_data()] { fill_kernel(kernel, is_symmetric, out); });
  return whole;
}

void register_whole_kernels(py::module_& module) {
  module.def("fill_kernel", whole_kernel<double>);
  module.def("fill_single_kernel", whole_kernel<float>);
  module.def("require_symmetric_kernel", [](py::handle matrix) {
    without_gil([kernel = view_of(matrix)] { require_symmetric_kernel(kernel); });
  });
}

void register_exact_fits(py::module_& module) {
  module.def("require_kernel_memory", require_kernel_memory);
  module.def("solve_kernel", [](const py::tuple& rows, const py::tuple& model) {
    return to_record(fit_without_gil(rows, model, solve_kernel), is_vector(rows.attr("y")));
  });
  // Local, since the modules of several instruction sets may be loaded together.
  py::class_<KernelPosterior>(module, "KernelPosterior", py::module_local())
      .def(py::init([](const py::tuple& rows, const py::tuple& model) {
             return fit_without_gil(rows, model, [](const Data& data, const Model& checked) {
               return std::make_unique<KernelPosterior>(data, checked);
             });
           }),
           py::keep_alive<1, 2>())
      .def("deviations", [](KernelPosterior& posterior, py::handle cross, py::handle self_values,
                            bool include_noise) {
        return adopt(without_gil([&, kernel = view_of(cross), own = vector_from(self_values)] {
          return posterior.deviations(kernel, own, include_noise);
        }));
      });
}

void register_centres(py::module_& module) {
  module.def("spanning_centres", [](py::handle matrix) {
    const auto [chosen, hidden] =
        without_gil([kernel = view_of(matrix)] { return spanning_centres(kernel); });
    return py::dict("chosen"_a = to_array(chosen), "hidden"_a = hidden);
  });
  module.def("fit_centres", [](const py::tuple& rows, const py::tuple& model,
                               bool penalises_function, bool may_reread) {
    const CentresFit fit =
        fit_without_gil(rows, model, [&](const Data& data, const Model& checked) {
          return fit_centres(data, checked, penalises_function, may_reread);
        });
    const py::object errors =
        fit.errors ? py::object(to_record(*fit.errors, false)) : py::str(fit.why_no_errors);
    return py::dict("solution"_a = to_record(fit.solution, is_vector(rows.attr("y"))),
                    "errors"_a = errors, "prior_variances"_a = to_array(fit.prior_variances));
  });
  module.def("factor_of_centres", [](py::handle among) {
    return adopt(without_gil([kernel = view_of(among)] { return factor_of_centres(kernel); }));
  });
  module.def("unspanned_values", [](py::handle factor, py::handle cross, py::handle self_values) {
    return to_array(
        without_gil([r = matrix_map(factor), kernel = view_of(cross),
                     own = vector_from(self_values)] { return unspanned_values(r, kernel, own); }));
  });
}

}  // namespace

void register_kernel(py::module_& module) {
  register_whole_kernels(module);
  register_exact_fits(module);
  register_centres(module);
}

}  // namespace ridgekit

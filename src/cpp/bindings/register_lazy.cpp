// Sparse matrices and kernels, and the fits that only kernels have.
#include "bindings/register.hpp"
#include "kernel/centres.hpp"
#include "kernel/exact.hpp"
#include "kernel/factor.hpp"
#include "kernel/kernel_matrix.hpp"
#include "kernel/low_rank.hpp"
#include "kernel/sparse_rbf.hpp"
#include "runtime/memory.hpp"
#include "sparse/formats.hpp"

namespace ridgekit {
namespace {

// From the values, row starts and columns of a CSR matrix that has been checked.
SparseRbf::Rows sparse_rows_from(const py::tuple& parts, Index n_features) {
  const Vector values = vector_from(parts[0]);
  const auto starts = indices_of(parts[1]), columns = indices_of(parts[2]);
  return Eigen::Map<const SparseRbf::Rows>(std::ssize(starts) - 1, n_features, values.size(),
                                           starts.data(), columns.data(), values.data());
}

void register_kernel_fits(py::module_& module) {
  module.def("solve_kernel", [](const py::tuple& rows, const py::tuple& model) {
    return to_tuple(fit_without_gil(rows, model, solve_kernel), is_vector(rows[1]));
  });
  module.def("kernel_variances", [](const py::tuple& rows, const py::tuple& model, py::handle cross,
                                    py::handle self_values, bool include_noise) {
    const ArrayView kernel = view_of(cross);
    const Vector diagonal = vector_from(self_values);
    return adopt(fit_without_gil(rows, model, [&](const Data& data, const Model& checked) {
      return kernel_variances(data, checked, kernel, diagonal, include_noise);
    }));
  });
  module.def(
      "kernel_leave_one_out", [](const py::tuple& rows, const py::tuple& model, py::handle alphas) {
        const Vector shifts = read_alphas(row_view_of(alphas), "alphas");
        return adopt(fit_without_gil(rows, model, [&](const Data& data, const Model& checked) {
          return kernel_leave_one_out(data, checked.fit_intercept, shifts);
        }));
      });
  module.def("spanning_centres", [](py::handle matrix) {
    const auto [chosen, hidden] =
        without_gil([kernel = view_of(matrix)] { return spanning_centres(kernel); });
    return py::make_tuple(to_array(chosen), hidden);
  });
  module.def("require_kernel_memory", require_kernel_memory);
  module.def("fit_centres", [](const py::tuple& rows, const py::tuple& model,
                               bool penalises_function, bool may_reread) {
    const CentresFit fit =
        fit_without_gil(rows, model, [&](const Data& data, const Model& checked) {
          return fit_centres(data, checked, penalises_function, may_reread);
        });
    const py::object errors =
        fit.errors ? py::object(to_tuple(*fit.errors, false)) : py::str(fit.why_no_errors);
    return py::make_tuple(to_tuple(fit.solution, is_vector(rows[1])), errors,
                          to_array(fit.prior_variances));
  });
  module.def("unspanned_values", [](py::handle among, py::handle cross, py::handle self_values) {
    const ArrayView centres = view_of(among), kernel = view_of(cross);
    const Vector diagonal = vector_from(self_values);
    return to_array(without_gil([&] { return unspanned_values(centres, kernel, diagonal); }));
  });
}

}  // namespace

void register_lazy(py::module_& module) {
  // Local, since the modules of several instruction sets may be loaded together.
  py::class_<LazyMatrix>(module, "LazyMatrix", py::module_local());
  module.def(
      "sparse",
      [](int format, Index n_rows, Index n_cols, py::handle values, py::handle outer,
         py::handle inner) {
        const SparseArrays arrays{static_cast<SparseArrays::Format>(format),
                                  n_rows,
                                  n_cols,
                                  view_of(values),
                                  view_of(outer),
                                  view_of(inner)};
        return std::unique_ptr<LazyMatrix>(without_gil([&] { return read_sparse(arrays); }));
      },
      py::keep_alive<0, 4>(), py::keep_alive<0, 6>());
  module.def(
      "kernel",
      [](py::handle x, py::handle z, int kind, double gamma, double degree, double coef0,
         double floor) {
        const KernelFunction function{static_cast<KernelFunction::Kind>(kind), gamma, degree,
                                      coef0};
        return std::unique_ptr<LazyMatrix>(
            without_gil([&, rows = view_of(x), centres = view_of(z)] {
              return std::make_unique<KernelMatrix>(rows, centres, function, floor);
            }));
      },
      py::keep_alive<0, 1>());
  module.def("sparse_rbf", [](const py::tuple& x, const py::tuple& z, Index n_features,
                              double gamma, double floor) {
    return std::unique_ptr<LazyMatrix>(std::make_unique<SparseRbf>(
        sparse_rows_from(x, n_features), sparse_rows_from(z, n_features), gamma, floor));
  });
  module.def("kernel_self_values", [](const LazyMatrix& kernel) {
    return to_array(dynamic_cast<const KernelMatrix&>(kernel).self_values());
  });
  module.def("fill_kernel", [](py::handle lazy, bool is_symmetric) {
    return adopt(
        without_gil([&, kernel = view_of(lazy)] { return whole_kernel(kernel, is_symmetric); }));
  });
  module.def("require_symmetric_kernel", [](py::handle matrix) {
    without_gil([kernel = view_of(matrix)] { require_symmetric_kernel(kernel); });
  });
  register_kernel_fits(module);
}

}  // namespace ridgekit

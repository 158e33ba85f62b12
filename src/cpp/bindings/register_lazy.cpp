// Matrices that are read a block at a time: sparse ones and kernels.
#include "bindings/plain_arrays.hpp"
#include "bindings/register.hpp"
#include "data/formats.hpp"
#include "kernel/kernel_matrix.hpp"
#include "kernel/sparse_rbf.hpp"

namespace ridgekit {
namespace {

// From the values, row starts and columns of a CSR matrix that has been checked.
SparseRbf::Rows sparse_rows_from(const py::tuple& parts, Index n_features) {
  const Vector values = vector_from(parts.attr("values"));
  const auto starts = indices_of(parts.attr("starts")), columns = indices_of(parts.attr("columns"));
  return Eigen::Map<const SparseRbf::Rows>(std::ssize(starts) - 1, n_features, values.size(),
                                           starts.data(), columns.data(), values.data());
}

bool is_vector_of_numbers(py::handle object) {
  if (!py::isinstance<py::array>(object)) return false;
  const auto array = py::reinterpret_borrow<py::array>(object);
  return array.ndim() == 1 && array.itemsize() <= 8 &&
         (array.dtype().kind() == 'f' || array.dtype().kind() == 'i');
}

// None where multiply_unread() declines.
py::object csr_predictions(py::handle values, py::handle starts, py::handle columns,
                           py::handle coef, double intercept) {
  for (const py::handle array : {values, starts, columns, coef})
    if (!is_vector_of_numbers(array)) return py::none();
  const ArrayView slopes = view_of(coef), offsets = view_of(starts);
  const SparseArrays x{SparseArrays::Format::csr, offsets.rows - 1, slopes.rows,
                       view_of(values),           offsets,          view_of(columns)};
  if (x.n_rows < 1) return py::none();
  py::array result = new_array(py::dtype::of<double>(), std::span(&x.n_rows, 1));
  double* const out = static_cast<double*>(result.mutable_data());
  return without_gil([&] { return multiply_unread(x, slopes, intercept, out); })
             ? py::object(result)
             : py::none();
}

}  // namespace

void register_lazy(py::module_& module) {
  // Local, since the modules of several instruction sets may be loaded together.
  py::class_<LazyMatrix>(module, "LazyMatrix", py::module_local());
  py::class_<KernelMatrix, LazyMatrix>(module, "_KernelMatrix", py::module_local());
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
  module.def("one_hot",
             [](Index n_rows, Index n_cols, const py::list& codes, const py::list& columns) {
               std::vector<CodedColumn> categories;
               for (size_t j = 0; j < codes.size(); ++j)
                 categories.push_back({indices_of(codes[j]), indices_of(columns[j])});
               return std::unique_ptr<LazyMatrix>(
                   without_gil([&] { return one_hot(n_rows, n_cols, categories); }));
             });
  module.def(
      "beside_vectors",
      [](py::handle scattered, const py::tuple& vectors, py::handle places) {
        std::vector<ArrayView> views;
        for (const py::handle vector : vectors) views.push_back(view_of(vector));
        const auto columns = indices_of(places);
        return std::unique_ptr<LazyMatrix>(beside_vectors(
            view_of(scattered).entries(), std::move(views), {columns.begin(), columns.end()}));
      },
      py::keep_alive<0, 1>(), py::keep_alive<0, 2>());
  module.def(
      "kernel",
      [](py::handle x, py::handle z, int kind, double gamma, double degree, double coef0,
         double floor) {
        const KernelFunction function{static_cast<KernelFunction::Kind>(kind), gamma, degree,
                                      coef0};
        return without_gil([&, rows = view_of(x), centres = view_of(z)] {
          return std::make_unique<KernelMatrix>(rows, centres, function, floor);
        });
      },
      py::keep_alive<0, 1>());
  module.def("sparse_rbf", [](const py::tuple& x, const py::tuple& z, Index n_features,
                              double gamma, double floor) {
    return std::unique_ptr<LazyMatrix>(std::make_unique<SparseRbf>(
        sparse_rows_from(x, n_features), sparse_rows_from(z, n_features), gamma, floor));
  });
  module.def("kernel_self_values",
             [](const KernelMatrix& kernel) { return to_array(kernel.self_values()); });
  module.def("csr_predictions", csr_predictions);
}

}  // namespace ridgekit

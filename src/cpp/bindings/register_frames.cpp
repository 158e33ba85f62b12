// The columns of a frame that lie apart, as one array.
#include "bindings/register.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

template <class Scalar>
void join_columns(const py::list& vectors, py::array_t<Scalar, py::array::c_style> out) {
  std::vector<ArrayView> columns;
  for (const py::handle vector : vectors) columns.push_back(row_view_of(vector));
  const Index p = out.shape(0), n = out.shape(1);
  if (n == 0) return;
  if (std::ssize(columns) != p || std::ranges::any_of(columns, [&](const ArrayView& own) {
        return own.rows != 1 || own.cols != n;
      }))
    throw py::value_error("the columns of the frame differ in length");
  Scalar* const values = out.mutable_data();
  // Most of the time goes to the first touch of each page, which the threads share.
  without_gil([&] {
    parallel_ranges(p, 1, threads_for(16.0 * n * p), [&](Index, Index begin, Index end) {
      for (Index j = begin; j < end; ++j) {
        check_interrupt();
        columns[j].copy_to(values + j * n, n);
      }
    });
  });
}

}  // namespace

void register_frames(py::module_& module) {
  module.def("join_columns", join_columns<double>, py::arg(), py::arg().noconvert());
  module.def("join_columns", join_columns<float>, py::arg(), py::arg().noconvert());
}

}  // namespace ridgekit

// Between Python objects and the core's views and matrices. Shapes have been checked in Python.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include "gram/data.hpp"
#include "runtime/function_ref.hpp"
#include "solve/columns.hpp"
#include "solve/model.hpp"

namespace ridgekit {

namespace py = pybind11;

// The last two axes of a NumPy array, or a vector as one column. None gives an empty view.
ArrayView view_of(py::handle array);
// The same, with a vector as one row.
ArrayView row_view_of(py::handle array);

// From the named tuples of the same names in _inputs.py and _model.py.
Data data_from(const py::tuple& data);
ModelArguments model_from(const py::tuple& model);

// A read-only float64 array of this shape with a copy of the values.
py::array to_array(const double* values, std::initializer_list<Index> shape);
inline py::array to_array(const Matrix& matrix) {
  return to_array(matrix.data(), {matrix.rows(), matrix.cols()});
}
inline py::array to_array(const Vector& vector) { return to_array(vector.data(), {vector.size()}); }

// A C-contiguous float64 array, as a matrix with one column for each entry of its last axis.
Eigen::Map<Matrix> output_matrix(py::handle array);

// Throws BadInput if rounding to float32 would turn a coefficient into infinity.
void require_single_range(const Solution& solution);

// (coef, intercept, rank_deficient, method), with coef as a vector if Y was one.
py::tuple to_tuple(const Solution& solution, bool vector_target);
inline bool is_vector(py::handle array) {
  return py::reinterpret_borrow<py::array>(array).ndim() == 1;
}

// Runs `work` with the GIL released. On the main thread, a signal handler's exception stops it.
void without_gil(FunctionRef<void()> work);

}  // namespace ridgekit

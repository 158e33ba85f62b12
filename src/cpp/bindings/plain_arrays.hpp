// The short way in for arguments that need no conversion, since checking their shapes in Python
// takes longer than a small call.
#pragma once

#include "bindings/convert.hpp"

namespace ridgekit {

// The rows of an exact, non-empty float ndarray with this many axes; otherwise 0.
inline Index plain_rows(py::handle object, Index fewest_axes, Index most_axes) {
  if (Py_TYPE(object.ptr()) != py::detail::npy_api::get().PyArray_Type_) return 0;
  const auto array = py::reinterpret_borrow<py::array>(object);
  const int type = array.dtype().num();
  const bool is_plain = array.ndim() >= fewest_axes && array.ndim() <= most_axes &&
                        array.size() > 0 &&
                        (type == py::dtype::num_of<double>() || type == py::dtype::num_of<float>());
  return is_plain ? array.shape(0) : 0;
}

// Empty unless all are such arrays with the same rows. The weights may be None.
inline std::optional<Data> plain_data(py::handle x, py::handle y, py::handle weights) {
  const Index n = plain_rows(x, 2, 2);
  if (n == 0 || plain_rows(y, 1, 2) != n || (!weights.is_none() && plain_rows(weights, 1, 1) != n))
    return {};
  return Data{view_of(x), view_of(y), view_of(weights)};
}

// The value of a float, or of an int that a float can hold.
inline std::optional<double> plain_number(py::handle object) {
  if (PyFloat_Check(object.ptr())) return PyFloat_AS_DOUBLE(object.ptr());
  if (!PyLong_CheckExact(object.ptr())) return {};
  const double value = PyLong_AsDouble(object.ptr());
  if (!PyErr_Occurred()) return value;
  PyErr_Clear();
  return {};
}

}  // namespace ridgekit

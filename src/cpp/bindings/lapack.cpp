#include "linalg/lapack.hpp"

#include <pybind11/pybind11.h>

namespace ridgekit {

void* lapack_routine(const char* name) {
  namespace py = pybind11;
  const py::gil_scoped_acquire gil;
  const py::capsule routine =
      py::module_::import("scipy.linalg.cython_lapack").attr("__pyx_capi__")[name];
  if (!std::string_view(routine.name()).ends_with(", int *)"))
    throw py::import_error("ridgekit needs a SciPy whose cython_lapack has 32-bit integers");
  return routine.get_pointer();
}

}  // namespace ridgekit

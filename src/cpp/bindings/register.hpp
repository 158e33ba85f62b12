#pragma once

#include "bindings/convert.hpp"

namespace ridgekit {

void register_solve(py::module_& module);

}  // namespace ridgekit

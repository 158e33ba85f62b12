#pragma once

#include "bindings/convert.hpp"

namespace ridgekit {

void register_plain(py::module_& module);
void register_solve(py::module_& module);
void register_posterior(py::module_& module);
void register_evidence(py::module_& module);
void register_validate(py::module_& module);
void register_estimators(py::module_& module);
void register_batch(py::module_& module);
void register_frames(py::module_& module);
void register_lazy(py::module_& module);
void register_kernel(py::module_& module);
void register_lasso(py::module_& module);
void register_system(py::module_& module);
void register_summary(py::module_& module);

}  // namespace ridgekit

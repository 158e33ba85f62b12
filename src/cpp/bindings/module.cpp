#include "bindings/register.hpp"
#include "linalg/eigensystem.hpp"
#include "runtime/control_group.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "runtime/simd.hpp"
#include "system/plan.hpp"

// threadpoolctl finds these by name.
extern "C" {
PYBIND11_EXPORT int ridgekit_get_num_threads() { return ridgekit::thread_limit(); }
PYBIND11_EXPORT void ridgekit_set_num_threads(int count) { ridgekit::set_thread_limit(count); }
}

PYBIND11_MODULE(RIDGEKIT_MODULE, module) {
  using namespace ridgekit;
  find_main_thread();
  find_records();
  // pybind11 looks up NumPy at first use, under a lock that a fork or an exit must not find held.
  py::dtype::of<double>();
  module.attr("instruction_set") = RIDGEKIT_ISA;
  module.attr("lanes") = simd::kLanes;
#ifdef EIGEN_PATCH_VERSION
  module.attr("eigen_version") =
      py::str("{}.{}.{}").format(EIGEN_MAJOR_VERSION, EIGEN_MINOR_VERSION, EIGEN_PATCH_VERSION);
#else
  module.attr("eigen_version") =
      py::str("{}.{}.{}").format(EIGEN_WORLD_VERSION, EIGEN_MAJOR_VERSION, EIGEN_MINOR_VERSION);
#endif
  module.def("require_memory", require_memory);
  module.def("thread_limit", thread_limit);
  module.def("set_progress", set_progress);
  // For tests.
  module.def("set_work_per_thread", set_work_per_thread);
  module.def("set_rounding", [](py::handle rounds) {
    set_rounding(rounds.is_none()      ? Rounding::by_cost
                 : rounds.cast<bool>() ? Rounding::always
                                       : Rounding::never);
  });
  module.def("default_thread_limit", default_thread_limit);
  module.def("memory_quota", memory_quota);
  module.def("processor_quota", processor_quota);
  module.def("tridiagonal_eigensystem", [](py::handle diagonal, py::handle off_diagonal) {
    auto [values, vectors] =
        tridiagonal_eigensystem(vector_from(diagonal), vector_from(off_diagonal));
    return py::dict("values"_a = to_array(values), "vectors"_a = adopt(std::move(vectors)));
  });
  register_frames(module);
  register_lazy(module);
  register_kernel(module);
  register_plain(module);
  register_solve(module);
  register_system(module);
  register_lasso(module);
  register_summary(module);
  register_batch(module);
  register_posterior(module);
  register_evidence(module);
  register_validate(module);
  register_estimators(module);
}

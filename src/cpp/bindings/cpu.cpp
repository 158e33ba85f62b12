// Which instruction sets this processor runs. Compiled for the baseline, so it is safe to import
// before any module that needs more.
#include <Python.h>

namespace {

int add_instruction_sets(PyObject* module) {
  const char* names = "baseline";
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    const bool has_avx512 = __builtin_cpu_supports("avx512f") &&
                            __builtin_cpu_supports("avx512dq") &&
                            __builtin_cpu_supports("avx512vl");
    names = has_avx512 ? "baseline avx2 avx512" : "baseline avx2";
  }
#endif
  return PyModule_AddStringConstant(module, "instruction_sets", names);
}

PyModuleDef_Slot slots[] = {{Py_mod_exec, reinterpret_cast<void*>(add_instruction_sets)}, {}};
PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "_cpu", nullptr, 0, nullptr, slots, nullptr, nullptr, nullptr};

}  // namespace

PyMODINIT_FUNC PyInit__cpu() { return PyModuleDef_Init(&definition); }

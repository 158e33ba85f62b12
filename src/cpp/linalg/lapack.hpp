// The seam to LAPACK, for the few routines where it is far ahead. Never call it from a worker.
#pragma once

#include "runtime/matrix.hpp"

namespace ridgekit {

// The address of a routine with 32-bit integers. The bindings supply it from SciPy.
void* lapack_routine(const char* name);

}  // namespace ridgekit

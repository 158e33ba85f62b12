// Eigenvectors of a tridiagonal matrix.
#pragma once

#include "runtime/matrix.hpp"

namespace ridgekit {

struct Eigensystem {
  Vector values;   // rising
  Matrix vectors;  // in columns
};

// The last entry of `off_diagonal` is ignored.
Eigensystem tridiagonal_eigensystem(Vector diagonal, Vector off_diagonal);

}  // namespace ridgekit

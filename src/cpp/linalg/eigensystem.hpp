// Eigenvectors of a tridiagonal matrix.
#pragma once

#include "runtime/matrix.hpp"

namespace ridgekit {

struct Eigensystem {
  Vector values;   // rising
  Matrix vectors;  // in columns
};

// The last entry of `off_diagonal` is ignored. With `columns`, each eigenvector gives way to its
// products with them, and a few columns cost O(size^2) in place of O(size^3).
Eigensystem tridiagonal_eigensystem(Vector diagonal, Vector off_diagonal,
                                    const Matrix* columns = nullptr);

}  // namespace ridgekit

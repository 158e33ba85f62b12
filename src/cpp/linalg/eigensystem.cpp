#include "linalg/eigensystem.hpp"

#include <Eigen/Eigenvalues>
#include "linalg/lapack.hpp"
#include "runtime/array_view.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {

Eigensystem tridiagonal_eigensystem(Vector diagonal, Vector off_diagonal) {
  const Index size = diagonal.size();
  const BadInput failure("the eigenvalues did not converge; rescale X");
  // Divide and conquer only pays for the start of BLAS's threads on a large matrix.
  if (size <= 128 || is_serial()) {
    Eigen::SelfAdjointEigenSolver<Eigen::MatrixXd> solver;
    solver.computeFromTridiagonal(diagonal.transpose(), off_diagonal.head(size - 1).transpose());
    if (solver.info() != Eigen::Success) throw failure;
    return {solver.eigenvalues().transpose(), solver.eigenvectors()};
  }
  if (size > 46'000)
    throw BadInput("an eigenproblem of side " + std::to_string(size) +
                   " is beyond LAPACK's 46,000");
  require_memory(3.0 * size * size, "the eigenvectors", "use fewer features or at most two alphas");
  using Dstevd =
      void(const char*, int*, double*, double*, double*, int*, double*, int*, int*, int*, int*);
  int n = static_cast<int>(size), n_work = 1 + 4 * n + n * n, n_integers = 3 + 5 * n, status = 0;
  Matrix rows = uninitialised(n, n), work = uninitialised(1, n_work);
  std::vector<int> integers(n_integers);
  reinterpret_cast<Dstevd*>(lapack_routine("dstevd"))("V", &n, diagonal.data(), off_diagonal.data(),
                                                      rows.data(), &n, work.data(), &n_work,
                                                      integers.data(), &n_integers, &status);
  if (status != 0) throw failure;
  return {std::move(diagonal), transpose_of(rows)};
}

}  // namespace ridgekit

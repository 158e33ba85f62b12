// The core's own kernels and Eigen's, for own_kernels.py. Each works in place on row-major arrays.
#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>

#include "linalg/cholesky.hpp"
#include "linalg/exponential.hpp"
#include "linalg/product.hpp"
#include "linalg/triangular.hpp"
#include "linalg/tridiagonal.hpp"
#include "runtime/parallel.hpp"

using namespace ridgekit;

namespace {

struct Array {
  double* data;
  Index rows, cols;

  auto map() const { return Matrix::Map(data, rows, cols); }
  // Eigen's factorisations are fastest on columns, and a symmetric matrix reads the same both ways.
  auto by_columns() const { return Eigen::MatrixXd::Map(data, cols, rows); }
};

}  // namespace

extern "C" {

void use_threads(int count) { set_thread_limit(count); }

void product_ours(Array a, Array b, Array c) { add_product(1, a.map(), b.map(), c.map()); }
void product_eigen(Array a, Array b, Array c) { c.map().noalias() += a.map() * b.map(); }

void gram_ours(Array a, Array c) { add_row_gram(a.map().transpose(), c.map()); }
void gram_eigen(Array a, Array c) {
  c.by_columns().selfadjointView<Eigen::Lower>().rankUpdate(a.by_columns());
}

void cholesky_ours(Array a) {
  if (!cholesky(a.map())) a.map().setConstant(kNaN);
}
void cholesky_eigen(Array a) {
  auto columns = a.by_columns();
  const Eigen::LLT<Eigen::Ref<Eigen::MatrixXd>> factor(columns);
}

void triangular_ours(Array r, Array b) { solve_upper(r.map(), b.map()); }
void triangular_eigen(Array r, Array b) {
  if (b.cols == 1)
    r.map().triangularView<Eigen::Upper>().solveInPlace(Eigen::VectorXd::Map(b.data, b.rows));
  else
    r.map().triangularView<Eigen::Upper>().solveInPlace(b.map());
}

void tridiagonal_ours(Array a, Array greatest) {
  *greatest.data = Tridiagonal(a.map()).greatest_eigenvalue();
}
void tridiagonal_eigen(Array a, Array trace) {
  *trace.data = Eigen::Tridiagonalization<Eigen::MatrixXd>(a.by_columns()).diagonal().sum();
}

void eigenvectors_ours(Array a, Array values) {
  values.map() = Tridiagonal(a.map()).eigensystem().values;
}
void eigenvectors_eigen(Array a, Array values) {
  values.map() =
      Eigen::SelfAdjointEigenSolver<Eigen::MatrixXd>(a.by_columns()).eigenvalues().transpose();
}

void exp_ours(Array a) {
  for (Index j = 0; j < a.cols; j += simd::kLanes)
    simd::store(a.data + j, exp_of_negative(simd::load(a.data + j), -708));
}
void exp_eigen(Array a) { a.map().array() = a.map().array().exp(); }
}

#pragma once

#include "linalg/sparse_root.hpp"
#include "runtime/array_view.hpp"

namespace ridgekit {

// A checked symmetric positive semi-definite matrix: the identity, a diagonal or a full one.
class Semidefinite {
 public:
  enum class Need { semidefinite, definite };

  explicit Semidefinite(Index size = 1) : size_(size) {}

  // `values` is empty for the identity, one row for a diagonal, or size x size. Asymmetry and
  // negative eigenvalues at the level of rounding are forgiven; other faults throw BadInput with
  // `name`.
  Semidefinite(const ArrayView& values, Index size, const std::string& name,
               Need need = Need::semidefinite);

  // C'C for independent rows C. They are `rounded` if they fix the null space only roughly.
  static Semidefinite of_root(Matrix rows, bool is_rounded);

  Index size() const { return size_; }
  Index rank() const;
  bool is_identity() const { return diagonal_.size() == 0; }
  bool is_diagonal() const { return full_.size() == 0; }
  double diagonal(Index i) const { return is_identity() ? 1 : diagonal_[i]; }
  double operator()(Index i, Index j) const {
    return !is_diagonal() ? full_(i, j) : i == j ? diagonal(i) : 0;
  }
  bool operator==(const Semidefinite& other) const;

  Matrix dense() const;
  // rank() rows C with C'C equal to this matrix. Upper triangular if Need::definite was asked for.
  Matrix root() const;
  // The same and dense() without a copy. Both are empty for a diagonal matrix.
  const Matrix& full_root() const { return root_; }
  const Matrix& full() const { return full_; }
  // By one that differs from it only by the rounding of the matrix.
  void replace_root(Matrix root) {
    root_ = std::move(root);
    sparse_root_.reset();
  }
  // Null unless the root defines the matrix and has few entries.
  const SparseRoot* sparse_root() const { return sparse_root_.get(); }
  // Whether products must go through root(). The entries of a singular matrix cannot hold its null
  // space once they have been rounded or scaled, while the root's can.
  bool is_defined_by_root() const { return origin_of_root_ != Root::cholesky; }
  // Whether the entries came rounded, so that they fix the null space only roughly.
  bool has_rounded_null_space() const { return origin_of_root_ == Root::truncated; }
  // Of the product of its eigenvalues that are not zero.
  double log_determinant() const;
  // The block at these indices.
  Semidefinite pick(const Indices& indices) const;
  // D A D for D = diag(sqrt(factors)), with factors >= 0.
  Semidefinite scaled(const Vector& factors) const;

 private:
  enum class Root { cholesky, exact, truncated };

  // False if the matrix is indefinite by more than `slack`.
  bool find_root(double slack, Need need, Index bandwidth);
  bool find_exact_root(const Vector& scales, double tolerance, double slack, Index bandwidth = 0);
  // False unless the matrix is a rounded multiple of one with small whole entries.
  bool find_root_of_multiple(Index bandwidth, Index band_in_order);

  Index size_;
  Vector diagonal_;
  Matrix full_, root_;
  std::shared_ptr<const SparseRoot> sparse_root_;
  Root origin_of_root_ = Root::cholesky;
};

// Averages a matrix with its transpose. Throws BadInput if they differ by more than rounding.
void symmetrise(Matrix& a, ScalarType given_type, const std::string& name,
                Index bandwidth = std::numeric_limits<Index>::max());

}  // namespace ridgekit

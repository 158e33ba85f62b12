#pragma once

#include "linalg/semidefinite.hpp"

namespace ridgekit {

// The matrix that a shift multiplies: Lambda, or in a coupled system Lambda (Kronecker) H.
// It refers to its factors, which must outlive it.
class Penalty {
 public:
  explicit Penalty(const Semidefinite& features, const Semidefinite* targets = nullptr)
      : features_(features), targets_(targets), k_(targets ? targets->size() : 1) {}

  Index size() const { return features_.size() * k_; }
  bool is_diagonal() const {
    return features_.is_diagonal() && (!targets_ || targets_->is_diagonal());
  }
  bool is_defined_by_root() const {
    return features_.is_defined_by_root() || (targets_ && targets_->is_defined_by_root());
  }
  bool has_rounded_null_space() const {
    return features_.has_rounded_null_space() || (targets_ && targets_->has_rounded_null_space());
  }
  const SparseRoot* sparse_root() const { return targets_ ? nullptr : features_.sparse_root(); }
  double operator()(Index i, Index j) const {
    return targets_ ? features_(i / k_, j / k_) * (*targets_)(i % k_, j % k_) : features_(i, j);
  }
  double diagonal(Index i) const { return (*this)(i, i); }

  // Adds shift times this to the upper triangle of `matrix`.
  void add_to(double shift, MatrixRef matrix) const;
  Matrix times(ConstMatrixRef columns) const;
  // The sum of r Penalty r' over these rows.
  double trace(ConstMatrixRef rows) const;
  // Rows C with C'C equal to this.
  Matrix root() const;
  // root() if it defines the penalty, in the empty `storage` only where it must be formed.
  const Matrix& defining_root(Matrix& storage) const;

 private:
  const Semidefinite& features_;
  const Semidefinite* targets_;
  Index k_;
};

}  // namespace ridgekit

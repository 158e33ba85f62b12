// The ladder's rungs for S + shift I, where S = sqrt(M) K sqrt(M).
#pragma once

#include "factor/rungs.hpp"
#include "kernel/kernel_triangle.hpp"

namespace ridgekit {

void require_kernel_memory(Index n, double n_matrices);

// Whether eigenvectors of S keep the light rows' digits. Unlike Cholesky's, their rounding grows
// with the spread of the weights, whose roots these are.
bool are_even(const Vector& roots);

// The kernel is filled straight into each factor's one matrix. It has no rows to take QR of, so
// eigenvectors serve where it is singular or indefinite.
class KernelRungs final : public Rungs {
 public:
  // The kernel must outlive this. `roots` is sqrt(M).
  KernelRungs(const ArrayView& kernel, Vector roots, bool starts_rounded = false)
      : kernel_(kernel),
        roots_(std::move(roots)),
        identity_(kernel.rows),
        is_rounded_(starts_rounded) {}

  Penalty penalty() const override { return Penalty(identity_); }
  bool is_provisional() const override { return is_rounded_; }
  void make_exact() override {
    is_rounded_ = false;
    triangle_.reset();
  }
  std::shared_ptr<const Factor> shared(double, double) override { return eigenvectors(); }
  bool serves(const Factor&, double, double) const override { return true; }
  std::shared_ptr<const Factor> cholesky(double shift, double limit) override;
  Careful careful(double shift, double, const Problems*) override;

  // S, while there are rounded factors of it.
  const KernelTriangle& triangle() const { return *triangle_; }

 private:
  std::shared_ptr<const Factor> rounded_cholesky(double shift);
  std::shared_ptr<const Factor> eigenvectors();
  std::shared_ptr<const Factor> equilibrated_eigenvectors(double shift) const;

  ArrayView kernel_;
  Vector roots_;
  Semidefinite identity_;
  bool is_rounded_;
  std::optional<KernelTriangle> triangle_;
  std::shared_ptr<const Factor> eigenvectors_;
};

}  // namespace ridgekit

// The kernel between two sets of rows, computed a block at a time.
#pragma once

#include "runtime/array_view.hpp"

namespace ridgekit {

struct KernelFunction {
  enum class Kind { rbf, laplacian, polynomial, linear };

  Kind kind;
  double gamma, degree, coef0;
};

class KernelMatrix final : public LazyMatrix {
 public:
  // `x` must outlive this. Throws BadInput for values that are not finite. Values of an exponential
  // kernel below `floor` become zero, since arithmetic near underflow is very slow.
  KernelMatrix(const ArrayView& x, const ArrayView& z, const KernelFunction& function,
               double floor);

  void copy_block(Index row, Index col, MatrixRef out) const override;
  // The kernel of each row of x with itself.
  Vector self_values() const;
  double rank_bound() const;
  // Whether a lone row costs far more than its share of a block.
  bool has_dear_rows() const { return centre_.size() > 0; }
  bool is_semidefinite() const;

 private:
  void centre_on_z(const ArrayView& z);
  void distances_by_products(Index row, Index col, MatrixRef out) const;
  void finish_polynomial(MatrixRef products) const;

  ArrayView x_;
  KernelFunction function_;
  double least_exponent_;
  Matrix z_;  // a row for each feature, padded
  // Where distances come from products, z_ is taken about a centre, and `z_rows_` is z as it was
  // given: x itself, or a copy.
  Vector centre_, z_squares_;
  Matrix z_copy_;
  ArrayView z_rows_;
};

// A squared distance from products is taken again from differences below this share of its terms.
inline constexpr double kLeastDistanceShare = 1.0 / 16;

inline double least_exponent_for(double floor) { return std::max(std::log(floor), -708.0); }

// Replaces each distance d by exp(-gamma d), or by zero below the least exponent.
void exponentiate_distances(double gamma, double least_exponent, double* values, Index count);

// The whole matrix, or its upper part, on all threads.
void fill_kernel(const ArrayView& kernel, MatrixRef out, bool upper_only);

Matrix whole_kernel(const ArrayView& kernel, bool is_symmetric);

// Throws BadInput unless a square matrix is finite, and symmetric up to rounding.
void require_symmetric_kernel(const ArrayView& kernel);

}  // namespace ridgekit

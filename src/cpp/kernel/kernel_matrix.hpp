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
  Vector diagonal() const override { return is_square_ ? self_values() : Vector(); }

 private:
  bool is_exponential() const;
  void pack(const ArrayView& centres, const char* name);
  const double* packed(Index centre) const;
  // Between these rows and the packed ones from `first` on.
  void evaluate(const ArrayView& given, Index first, MatrixRef out) const;
  void evaluate_transposed(const ArrayView& z);
  void by_differences(const Matrix& x, Index first, MatrixRef out) const;
  // Their products, about the centre if there is one; it then returns the rows' squares too.
  Vector multiply(const ArrayView& given, Index first, MatrixRef out) const;
  void by_distances(const ArrayView& given, Index first, MatrixRef out) const;
  void finish_polynomial(MatrixRef products) const;

  ArrayView x_;
  KernelFunction function_;
  double least_exponent_;
  bool is_square_;  // whether z is x
  // The rows of z in strips of a tile's width, each with a row for each feature. A few wide rows of
  // x are packed in their place, and then the transpose of the whole matrix is kept.
  Matrix strips_, transposed_;
  // Where distances come from products, the strips are taken about a centre, and `unpacked_` has
  // their rows as they were given: x itself, or a copy.
  Vector centre_, squares_;
  Matrix copy_;
  ArrayView unpacked_;
};

// A squared distance from products is taken again from differences below this share of its terms.
inline constexpr double kLeastDistanceShare = 1.0 / 16;

inline double least_exponent_for(double floor) { return std::max(std::log(floor), -708.0); }

// Replaces each distance d by exp(-gamma d), or by zero below the least exponent.
void exponentiate_distances(double gamma, double least_exponent, double* values, Index count);

}  // namespace ridgekit

// Gram matrices in 16-bit integers where the processor is quick at them, and otherwise in float32.
#pragma once

#include "runtime/array_view.hpp"
#include "runtime/function_ref.hpp"

namespace ridgekit {

// With `rounded`, each column of a block of rows is scaled to a norm under 2^15.5 and rounded to
// int16. By Cauchy-Schwarz no sum then overflows 32 bits, so in integers the result is the exact
// Gram matrix of slightly different rows. `bytes` is for integers of at most 255 in size, and loses
// nothing.
enum class Arithmetic { float64, rounded, bytes };

// What `rounded` changes a column by, as a share of its norm: typically, and at most.
inline constexpr double kTypicalRounding = 1.5e-4, kGreatestRounding = 3.8e-4;

// How many times as fast as in float64 the products are.
double packed_speed();

// The upper part of c += a' a for a matrix a that arrives a block of rows at a time.
class PackedGram {
 public:
  // Writes the block's columns from `first` on into `strip`, whose rows may be read and written up
  // to a whole number of vectors. Several threads may call it at once.
  using Fill = FunctionRef<void(Index first, MatrixRef strip)>;

  // Past this side, a Gram matrix for each thread costs more than sharing one does.
  static constexpr Index kWidestPrivate = 1500;

  PackedGram(Index n_columns, Arithmetic arithmetic);

  static Index block_rows();

  // c has the first rows of the Gram matrix. `ahead` is fetched meanwhile.
  void add_block(Index n_rows, Fill fill, MatrixRef c, Lookahead* ahead);

 private:
  template <class Scalar>
  void add_block_of(Index n_rows, Fill fill, MatrixRef c, Lookahead* ahead);

  Index n_columns_, n_blocks_ = 0;
  Arithmetic arithmetic_;
  Matrix packed_;  // room for the strips, of either scalar
  Vector units_;   // what 1 stands for, in each packed column
};

// add_row_gram() in this arithmetic.
void add_row_gram(const ArrayView& a, MatrixRef c, Arithmetic arithmetic);

}  // namespace ridgekit

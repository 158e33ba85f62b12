// Householder QR that takes its rows a block at a time and never holds Q.
#pragma once

#include "runtime/array_view.hpp"

namespace ridgekit {

// `r` is p x q, p <= q, upper trapezoidal with zeros below the diagonal; all zeros to start with.
// Replaces it by the first p rows of the QR factor of [r; block], in about rows * p * q
// multiply-adds. Its diagonal may have either sign.
//
// `block` is overwritten: its columns from p on hold the part that the first p do not explain.
// Its rows must be padded with finite values to a whole number of vectors.
void absorb_block(MatrixRef block, MatrixRef r, Lookahead* ahead = nullptr);

// The same for rows that must stay as they are. Leading columns of zeros cost nothing. Returns the
// sums of squares left in the columns from p on.
Vector absorb_rows(const ArrayView& rows, MatrixRef r);

// The square QR factor of these rows.
Matrix triangle_of(const ArrayView& rows);

// ln |R'R| for a triangular R.
double log_gram_determinant(ConstMatrixRef r);

// The height of block that absorb_block() handles best.
Index qr_block_rows(Index n_cols);

}  // namespace ridgekit

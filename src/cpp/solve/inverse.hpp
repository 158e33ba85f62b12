// Inverses of A + shift * Penalty as factors, for variances, leverages and determinants.
#pragma once

#include "solve/ladder.hpp"

namespace ridgekit {

// For each of its columns c, the inverse is F' diag(variances.col(c)) F. That of a singular matrix
// is a generalised inverse, which serves any vector that is orthogonal to `null`.
struct Inverse {
  // r' inverse r, for each row r and each column.
  Matrix quadratic_forms(const ArrayView& rows) const;

  Indices columns;  // rising
  Matrix root, variances, null;
  Vector log_determinant;  // of the matrix itself
  Vector prior_share;      // shift tr(Penalty inverse): the degrees of freedom that the prior takes
  double amplification;    // of rounding errors
};

// More than `few` distinct shifts share their eigenvectors. Past the condition `limit`, a shift
// gets its own QR factor.
std::vector<Inverse> inverses(Design& design, const Penalty& penalty, const Vector& shifts,
                              double limit, size_t few = 2);

}  // namespace ridgekit

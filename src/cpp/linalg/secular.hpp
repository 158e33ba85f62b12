// The eigensystem of a diagonal matrix plus one of rank one, D + z z'.
#pragma once

#include "runtime/matrix.hpp"

namespace ridgekit {

struct RankOneEigensystem {
  Vector values;
  Matrix rows;  // the eigenvectors
};

// `poles`, the diagonal, must rise strictly. It must be at most of order 1, and neither its gaps
// nor the entries of z may be far below epsilon. Column c of the result belongs to poles[order[c]].
RankOneEigensystem rank_one_eigensystem(const Vector& poles, const Vector& z, const Indices& order);

}  // namespace ridgekit

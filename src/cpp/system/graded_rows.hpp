// The dual's rows, rotated so that features of very different sizes each keep their own digits.
#pragma once

#include "system/reduced_dual.hpp"

namespace ridgekit {

// Whether no feature's norm is so far below the largest of `raw_norms` that units matter.
bool are_alike(const Vector& norms, const Vector& raw_norms);

// Q'A, where A has these columns and Q is that of their pivoted factor. Its rows fall in size as
// the pivots do and are otherwise far from dependent, so a factor of their Gram matrix loses
// nothing to their sizes.
Matrix graded_rows(const ColumnBasis& columns);

// The dual's own factors round every feature as they do the largest. Where that may have cost these
// `inverses` their digits, this finds them again from the graded rows.
void regrade(const FeatureRows& features, ReducedDual& dual, const Vector& shifts,
             std::vector<Inverse>& inverses);

}  // namespace ridgekit

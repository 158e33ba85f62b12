// Evidence for a result from float32 products. A few fixed random combinations of its rows are
// worked out again in float64, and their differences have about the length of its error.
#pragma once

#include "runtime/array_view.hpp"

namespace ridgekit {

// Adds the rows, which are numbered from `first`, to their probes. Each goes to one probe in either
// half with a random factor (a CountSketch), so that a column keeps its squares on average. The
// number of probes is even. Row i is multiplied by scales[i], if there are any.
void add_probes(const ArrayView& rows, Index first, MatrixRef probes,
                const double* scales = nullptr);

// The probes of the diagonal matrix of these scales.
Matrix probes_of_diagonal(const Vector& scales, Index n_probes);

// The sum of squares of each column.
Vector column_squares(ConstMatrixRef columns);
inline Vector column_lengths(ConstMatrixRef columns) { return column_squares(columns).cwiseSqrt(); }

// For results that are promised to 1e-6 of their length: the share of it that so many probes may
// show. The margin is twice the scatter of the ratio of two probed lengths.
inline double probed_share(Index n_probes) { return 1e-6 * std::exp(-2 / std::sqrt(n_probes)); }

// The columns whose misses are not within what is allowed, or not finite. Where many are, the
// others may have passed by luck, so it returns all.
Indices doubtful_columns(const Vector& misses, const Vector& allowed);

}  // namespace ridgekit

// What partial pooling needs of a long table: a small QR factor for each group, from one pass.
#pragma once

#include "batch/grouping.hpp"
#include "data/data.hpp"

namespace ridgekit {

// One number for each of some groups.
inline constexpr Index kStripGroups = 64;
using Strip = Eigen::Array<double, 1, kStripGroups>;

// A small matrix for each of those groups.
class Strips {
 public:
  Strips(Index n_rows, Index n_cols) : entries_(n_rows * n_cols, Strip::Zero()), cols_(n_cols) {}

  Strip& operator()(Index i, Index j) { return entries_[i * cols_ + j]; }
  const Strip& operator()(Index i, Index j) const { return entries_[i * cols_ + j]; }
  // With a row for each entry, and a column for each group.
  ArrayView flat() const {
    return {entries_[0].data(), std::ssize(entries_), kStripGroups, kStripGroups, 1};
  }

 private:
  std::vector<Strip> entries_;
  Index cols_;
};

// Its columns are a fitted intercept, the features that vary, the other features and the target.
struct PooledRows {
  // Throws BadInput for a value that is not allowed.
  PooledRows(const Data& data, const Grouping& grouping, const Indices& varying,
             bool fit_intercept);

  Index width() const { return total.cols(); }
  // Multiplies the columns by an upper triangular matrix.
  void transform(const Matrix& by);

  Index n_varying;   // with the intercept
  Indices features;  // in the order of the columns
  Vector origin;     // of each column; zero without an intercept
  Indices order;     // the groups, as the strips hold them
  Indices counts;    // of each group's usable rows
  // The first `n_varying` rows of each group's triangle; the triangle of all that they leave; and
  // that of the whole table.
  std::vector<Strips> heads;
  Matrix within, total;
};

}  // namespace ridgekit

// The fast summary of rows: their mean and their Gram matrix about it, from one pass.
#pragma once

#include "linalg/packed_gram.hpp"
#include "summary/row_source.hpp"

namespace ridgekit {

// Squares outside this range lose digits, or overflow, in the products that follow.
inline constexpr double kLeastSquare = 1e-260, kGreatestSquare = 1e290;

// Stands for squares that underflow although their column varies.
inline constexpr double kFaintSquare = 1e-300;

// Sums about a point far from the mean lose this factor at most before they are taken again.
inline constexpr double kMostCancellation = 64;

// Limits on the condition of a factorised Gram matrix. Up to the first its solution is accurate to
// about 1e-12 as it is, and up to the second each step of refinement gains six digits.
inline constexpr double kDirectLimit = 1e4;
inline constexpr double kRefinementLimit = 1e10;

// Up to this, it gives variances and singular values to ten digits.
inline constexpr double kVarianceLimit = 1e6;

// Sums of squares from moments keep ten digits down to this share of their terms.
inline constexpr double kLeastResidualShare = 1e-5;

// A singular value this small, with each column divided by its uncentred norm, counts as zero.
inline double rank_threshold(Index n_samples, Index n_features) {
  return kEpsilon * std::max({16.0, std::sqrt(double(n_samples)), double(n_features)});
}

// Vectors have an entry per column of [X, Y], padded with zeros to whole SIMD vectors.
struct Moments {
  Index n_features = 0, n_targets = 0;
  Index n_samples = 0;  // rows of non-zero weight
  double total_weight = 0;
  bool is_centred = false;
  // The weighted mean is origin + offset, which keeps the digits that a large mean would round
  // away. Both are zero unless centred.
  Vector origin, offset;
  // The first rows of [X, Y]' M [X, Y] about the mean; only the upper part is meaningful.
  Matrix products;
  // The weighted squares as they were summed, about the origin: the scale of the rounding errors.
  Vector summed_squares;
  // The weighted squares about zero: the scale on which rank is judged.
  Vector raw_squares;
  // Whether `products` are those of rounded rows, which can only guide refinement.
  bool is_rounded = false;

  // If not, `products` has only the columns of the targets.
  bool has_gram() const { return products.cols() >= n_features + n_targets; }
  auto gram() const { return products.topLeftCorner(n_features, n_features); }
  auto cross() const { return products.topRightCorner(n_features, n_targets); }
  Vector mean() const { return origin + offset; }
  Vector centred_squares() const {
    return (summed_squares - total_weight * offset.cwiseAbs2()).cwiseMax(0);
  }

  // Whether products with X itself, and not about the origin, would lose digits.
  bool has_swamping_mean() const {
    return (raw_squares.head(n_features).array() >
            kMostCancellation * summed_squares.head(n_features).array())
        .any();
  }

  // These features beside the targets of another summary of the same rows, without products.
  Moments beside(const Moments& of_targets) const;
  // Becomes the summary of both sets of rows.
  void merge(const Moments& other);
  // All of merge() but the products, to which it returns the row to add.
  Vector merge_means(const Moments& other);
};

// Throws BadInput for values that are not finite or out of range. No rows give n_samples = 0.
Moments summarise(const RowSource& source, bool centre, Extent extent = Extent::features,
                  bool may_round = false);

// Those of `columns` that differ from the origin in some row.
Indices varying_columns(const RowSource& source, const Moments& moments, Indices columns);

// Throws BadInput if one of these columns, whose squares underflow, is not simply constant.
void require_constant(const RowSource& source, const Moments& moments, const Indices& columns);

}  // namespace ridgekit

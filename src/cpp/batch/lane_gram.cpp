#include "batch/lane_gram.hpp"

#include "batch/lane_factor.hpp"

namespace ridgekit {

using simd::Vec;

// Squares of zero may have underflowed, which the column's other sums then show.
template <class Number>
LaneMask LaneGram<Number>::is_constant(Index j) const {
  LaneMask is_zero = (summed[j] == 0) & (rounded(offset[j]) == 0);
  for (Index i = 1; i < j && i <= layout.p; ++i) is_zero &= rounded(row(i)[j]) == 0;
  for (Index i = j + 1; i < layout.width && j <= layout.p; ++i) is_zero &= rounded(row(j)[i]) == 0;
  return is_zero;
}

template <class Number>
LaneMask LaneGram<Number>::centre(bool fit_intercept, LaneMask& is_safe) {
  const Index p = layout.p, width = layout.width;
  Number *const first = row(0), *const squares = row(layout.squares_row());
  const Vec total = rounded(first[0]);
  Vec everything = total;
  for (Index j = 1; j < width; ++j)
    everything += summed[j] = rounded(j <= p ? row(j)[j] : squares[j]);
  is_safe &= total > kLeastSquare;
  if (fit_intercept && moments.is_about_mean) {
    std::copy_n(first, width, offset.begin());
  } else if (fit_intercept) {
    const Number inverse = reciprocal(first[0]);
    for (Index j = 1; j < width; ++j) offset[j] = first[j] * inverse;
    for (Index i = 1; i <= p; ++i) {
      Number* const own = row(i);
      for (Index j = i; j < width; ++j) own[j] = fused(-first[i], offset[j], own[j]);
    }
    for (Index j = p + 1; j < width; ++j) {
      squares[j] = fused(-first[j], offset[j], squares[j]);
      // An origin far from the mean, as in a light outlier, has cost the target its digits.
      is_safe &= rounded(squares[j]) * (kLaneLimit * kExtraRoom<Number>) >= summed[j];
    }
  }
  for (Index j = 1; j <= p; ++j) raw[j] = rounded(row(j)[j]) + total * squared(mean(j));
  for (Index j = p + 1; j < width; ++j)
    if (const LaneMask is_faint = summed[j] <= least_square; any_lane(is_faint))
      is_safe &= ~is_faint | is_constant(j) | may_fade(j);
  return everything < kGreatestSquare;
}

template class LaneGram<Vec>;
template class LaneGram<WideVec>;

}  // namespace ridgekit

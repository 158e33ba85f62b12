// The centred Gram matrix of one small problem in each SIMD lane, with the scales of its rounding.
#pragma once

#include "batch/lane_sums.hpp"
#include "summary/moments.hpp"

namespace ridgekit {

// Under forgetting, squares that have decayed below this count as zero. Their own squares, which
// the covariance needs, would underflow.
inline constexpr double kFadedSquare = 1e-130;

template <class Number>
struct LaneMoments {
  Number* sums;  // in a SumsLayout, and overwritten
  simd::Vec n_samples;
  // If so, row 0 holds the total weight and then the mean less the origin.
  bool is_about_mean = false;
  // Under forgetting, the same about their own mean with the decay squared, for standard errors.
  const Number* twice_decayed = nullptr;
};

template <class Number>
class LaneGram {
 public:
  explicit LaneGram(const SumsLayout& sums_layout)
      : layout(sums_layout), offset(layout.width), summed(layout.width), raw(layout.width) {}

  // For sums that decay. `may_fade` has a flag for each column of [X, Y], or is empty for none:
  // whether squares below kFadedSquare can only have got there by decay.
  void expect_decay(std::vector<char> may_fade) {
    least_square = kFadedSquare;
    may_fade_ = std::move(may_fade);
  }

  // Moves `moments` to their mean, and clears the lanes of `is_safe` in which that costs too many
  // digits. Returns the lanes that have met no bad value.
  LaneMask centre(bool fit_intercept, LaneMask& is_safe);

  // Rows and columns are those of the layout.
  Number* row(Index i) const { return moments.sums + i * layout.stride; }
  simd::Vec origin(Index j) const { return rounded(row(layout.origin_row())[j]); }
  simd::Vec mean(Index j) const { return origin(j) + rounded(offset[j]); }
  simd::Vec count() const { return rounded(row(layout.squares_row())[0]); }
  LaneMask is_constant(Index j) const;
  LaneMask may_fade(Index j) const {
    return !may_fade_.empty() && may_fade_[j - 1] ? kAllLanes : LaneMask{};
  }

  const SumsLayout layout;
  LaneMoments<Number> moments{};
  std::vector<Number> offset;  // of the mean from the origin
  LaneVector summed, raw;      // each column's squares as they were summed, and about zero
  double least_square = kLeastSquare;

 private:
  std::vector<char> may_fade_;
};

}  // namespace ridgekit

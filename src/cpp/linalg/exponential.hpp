#pragma once

#include <array>
#include <bit>

#include "runtime/simd.hpp"

namespace ridgekit {

// e^x for x <= 0, to about one unit in the last place, and zero below `least` >= -708.
RIDGEKIT_INLINE simd::Vec exp_of_negative(simd::Vec x, double least) {
  using simd::Vec;
  using Bits = decltype(x < x);
  constexpr double kRounder = 0x1.8p52, kLog2High = 0x1.62e42fee00000p-1,
                   kLog2Low = 0x1.a39ef35793c76p-33;
  const Vec clamped = x > least ? x : simd::splat(least);
  const Vec shifted = simd::fma(clamped, simd::splat(0x1.71547652b82fep0), simd::splat(kRounder)),
            power = shifted - kRounder;
  const Vec r =
      simd::fma(power, simd::splat(-kLog2Low), simd::fma(power, simd::splat(-kLog2High), clamped));
  constexpr auto kTerms = [] {
    std::array<double, 14> terms{1};
    for (int i = 1; i < 14; ++i) terms[i] = terms[i - 1] / i;
    return terms;
  }();
  Vec series = simd::splat(kTerms[13]);
  RIDGEKIT_UNROLL
  for (int i = 12; i >= 0; --i) series = simd::fma(series, r, simd::splat(kTerms[i]));
  const Vec value =
      std::bit_cast<Vec>(std::bit_cast<Bits>(series) + (std::bit_cast<Bits>(shifted) << 52));
  return x > least ? value : Vec{};
}

}  // namespace ridgekit

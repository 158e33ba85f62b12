// The held-out errors of many targets, a strip of them at a time. For float32 X they come from
// float32 products, unless the probes of some target object.
#pragma once

#include "select/expansion.hpp"

namespace ridgekit {

// How the fits of some held-out rows give their errors: gains * (targets - fits), or gains * fits
// where there are no targets.
struct HeldOutRule {
  const Expansion::Along& along;
  Indices places;  // among the rows of the sums
  ArrayView targets{};
  // Empty for 1, or a column for each shift of the grid. A row with NaN does not count.
  Matrix row_gains{};
  // In their place, a square matrix for each scale of the call.
  std::vector<Matrix> block_gains{};
  // Then those are lower triangular, and give only a rotation of the errors times the roots of
  // their weights, which is enough for sums of squares.
  bool is_triangular = false;
};

// The places of `count` rows from `first`.
inline Indices places_from(Index first, Index count) {
  Indices places(count);
  std::iota(places.begin(), places.end(), first);
  return places;
}

// The rows that make the most of one call.
inline constexpr Index kManyErrorsRows = 480;

// Whether add_many_errors() can serve these sums, and pays.
bool suits_many_errors(const Expansion& expansion, const HeldOut& sums);

void add_many_errors(const Expansion& expansion, const HeldOutRule& rule, Range scales,
                     HeldOut& sums);

}  // namespace ridgekit

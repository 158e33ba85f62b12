// Products whose right factor is a strip of many targets, which is read only once.
#pragma once

#include "runtime/array_view.hpp"
#include "runtime/function_ref.hpp"

namespace ridgekit {

// Calls visit(first, count) for strips of [begin, end) that suit a BroadProduct, on as many threads
// as `work` is worth.
void for_each_strip(Index begin, Index end, double work, FunctionRef<void(Index, Index)> visit);

struct BroadProduct {
  enum class Result { replaced, added };

  // Puts left (right - origin) into `out`, and returns exact (right - origin). `origin` has a value
  // for each column, or is null.
  Matrix apply(const ArrayView& right, const double* origin, MatrixRef out,
               Result result = Result::replaced) const;

  // Native, with contiguous rows. The product runs in its type.
  ArrayView left;
  // Native float64: a few more rows, which are never rounded.
  ArrayView exact{};
  // What the caller will read next, which is fetched meanwhile.
  ArrayView upcoming{};
};

}  // namespace ridgekit

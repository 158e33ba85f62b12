#include "summary/other_targets.hpp"

#include "data/centred_parts.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {

Summary summarise_targets(const Moments& known, const DataRows& rows, Extent extent) {
  const Data& data = rows.data();
  const Index n = rows.n_rows, p = rows.n_features, k = rows.n_targets;
  const DataRows targets({data.x.block(0, 0, n, 0), data.y, data.weights});
  const Moments own =
      summarise(targets, known.is_centred, extent == Extent::all_columns ? extent : Extent::none);
  Moments whole = known.beside(own);
  const Index n_copied = extent == Extent::none || !known.has_gram() ? 0 : p;
  require_memory(2.0 * p * (n_copied + k), "the products of X and Y",
                 "fit fewer targets at a time");
  whole.products = zeros(p + own.products.rows(), n_copied + k);
  if (n_copied) whole.products.topLeftCorner(p, p) = known.gram();
  whole.products.bottomRightCorner(own.products.rows(), k) = own.products;

  // Products with X itself are the quickest, and lose little unless a mean swamps its column.
  const bool is_swamped = known.has_swamping_mean();
  const CentredParts x(data.x, is_swamped ? known.origin : Vector(Vector::Zero(p)),
                       is_swamped ? known.offset : known.mean());
  // A sparse product takes all the rows at once.
  const Index step = data.x.lazy ? n : std::max<Index>(1024, (1 << 20) / k);
  auto cross = whole.products.topRightCorner(p, k);
  for (Index first = 0; first < n; first += step) {
    check_interrupt();
    const Index count = std::min(step, n - first);
    Matrix y = data.y.middle_rows(first, count).to_matrix();
    y = (y.rowwise() - own.origin.head(k)).rowwise() - own.offset.head(k);
    if (!data.weights.empty()) y.array() *= data.entry_weights(first, count).array();
    x.add_transposed_product(first, y, cross);
  }
  return {rows, std::move(whole)};
}

}  // namespace ridgekit

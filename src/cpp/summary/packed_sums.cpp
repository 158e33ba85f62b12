#include "summary/packed_sums.hpp"

#include "linalg/product.hpp"
#include "runtime/simd.hpp"
#include "runtime/stage.hpp"

namespace ridgekit {

bool has_byte_rows(const RowSource& source) {
  const auto stored = source.stored();
  return stored && stored->x.holds_bytes() && stored->weights.empty();
}

void add_packed_sums(const RowSource& source, const Vector& origin, Arithmetic arithmetic,
                     Index begin, Index end, ColumnSums& sums, MatrixRef products) {
  const Index p = source.n_features, k = source.n_targets, step = PackedGram::block_rows();
  const bool is_exact = arithmetic == Arithmetic::bytes;
  const Index n_narrow = is_exact ? p : p + k;
  const auto stored = source.stored();
  const bool is_in_place = stored && !stored->x.lazy;
  PackedGram gram(n_narrow, arithmetic);
  Matrix copied(is_in_place ? 0 : step, p + k), targets(is_exact ? step : 0, k);
  Vector roots(step);
  Lookahead ahead;
  Stage stage("rows", end - begin);
  for (Index first = begin; first < end; first += step, stage.advance(step)) {
    const Index count = std::min(step, end - first);
    ahead.clear();
    source.announce(first + count, std::min(step, end - first - count), ahead);
    ArrayView x, y;
    bool is_weighted;
    if (is_in_place) {
      x = stored->x.middle_rows(first, count);
      y = stored->y.middle_rows(first, count);
      is_weighted = !stored->weights.empty();
      stored->weights.middle_rows(first, count).copy_to(roots.data(), 1);
    } else {
      is_weighted = source.read(first, copied.topRows(count), roots.data());
      x = copied.topLeftCorner(count, p);
      y = copied.topRightCorner(count, k);
    }
    double* const weights = is_weighted ? roots.data() : nullptr;
    sums.count_and_take_roots(weights, count);

    auto centred_y = targets.topRows(is_exact ? count : 0);
    if (is_exact) {
      y.copy_to(targets.data(), k);
      centred_y.rowwise() -= origin.segment(p, k);
      sums.linear.segment(p, k) += column_sums(centred_y);
      sums.squares.segment(p, k) += column_sums(centred_y.cwiseAbs2());
      if (products.rows() > p)
        add_product(1, centred_y.transpose(), centred_y, products.bottomRightCorner(k, k));
    }
    const auto fill = [&](Index j, MatrixRef strip) {
      const Index width = strip.cols(), in_x = std::clamp<Index>(p - j, 0, width);
      centre_columns(x.block(0, std::min(j, p), count, in_x),
                     y.block(0, std::max<Index>(j - p, 0), count, width - in_x), weights, origin, j,
                     sums, strip);
      if (is_exact) add_product(1, strip.transpose(), centred_y, products.block(j, p, width, k));
    };
    gram.add_block(count, fill,
                   products.topLeftCorner(std::min(products.rows(), n_narrow), n_narrow), &ahead);
  }
}

}  // namespace ridgekit

#include "summary/summary.hpp"

#include "linalg/qr.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {

void for_each_centred_block(const RowSource& source, const Moments& moments, Index block_rows,
                            Index begin, Index end, FunctionRef<void(RowBlock&, Index)> visit) {
  RowBlock block(source, block_rows);
  ColumnSums unused(source.n_columns());
  block.for_each(begin, end, [&](Index first) {
    if (moments.is_centred) block.subtract(moments.origin);
    block.centre_and_weigh(moments.offset, unused);
    visit(block, first);
  });
}

Triangle triangularise(const RowSource& source, const Moments& moments) {
  const Index p = moments.products.rows(), q = source.n_columns();
  // Merging a thread's factor costs as much as p / 3 rows.
  const Index n_parts = std::min(threads_for_pass(source, p), 1 + source.n_rows / (p + 1));
  require_memory((n_parts + 2.0) * p * q, "the QR factor of this ill-conditioned problem",
                 "use a larger alpha, fewer features or fewer threads");
  std::vector<Triangle> parts(n_parts);
  parallel_ranges(source.n_rows, 8, n_parts, [&](Index part, Index begin, Index end) {
    Triangle& mine = parts[part] = {zeros(p, q), Vector::Zero(q - p)};
    for_each_centred_block(
        source, moments, qr_block_rows(q), begin, end, [&](RowBlock& block, Index) {
          absorb_block(block.rows(), mine.r, &block.upcoming);
          for (Index i = 0; i < block.size(); ++i)
            for (Index j = p; j < q; ++j)
              mine.residual_squares[j - p] += block.rows()(i, j) * block.rows()(i, j);
        });
  });
  for (Index part = 1; part < n_parts; ++part)
    parts[0].residual_squares +=
        parts[part].residual_squares + absorb_rows(parts[part].r, parts[0].r);
  return std::move(parts[0]);
}

const Triangle& Summary::triangle() {
  if (!triangle_) triangle_ = triangle_of_ ? triangle_of_() : triangularise(*source_, moments_);
  return *triangle_;
}

}  // namespace ridgekit

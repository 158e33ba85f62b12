#include "data/shifted_rows.hpp"
#include "linalg/normal_product.hpp"
#include "linalg/product.hpp"
#include "runtime/parallel.hpp"
#include "system/gradient.hpp"

namespace ridgekit {
namespace {

// X' M r about the mean, in float64.
Matrix sum_centred_blocks(const Summary& summary, const Problems& problems, ConstMatrixRef coef) {
  const RowSource& source = *summary.source();
  const Index n_parts = threads_for_pass(source, 2.0 * problems.size());
  Matrix total = Matrix::Zero(coef.rows(), coef.cols());
  parallel_sum(source.n_rows, 8, n_parts, total, [&](Index begin, Index end, MatrixRef sum) {
    const Index step = problems.size() > 2 ? 256 : 32;
    for_each_centred_block(
        source, summary.moments(), step, begin, end, [&](RowBlock& block, Index) {
          const Matrix y = problems.from_targets(block.targets());
          sum += normal_product(block.features(), coef, [&](Index first, MatrixRef fitted) {
            fitted = y.middleRows(first, fitted.rows()) - fitted;
          });
        });
  });
  return total;
}

// The same from X where it lies, unless a mean swamps its column.
Matrix sum_stored_rows(const StoredRows& rows, const Moments& moments, const Problems& problems,
                       ConstMatrixRef coef) {
  const Index p = moments.n_features, k = moments.n_targets;
  const bool is_swamped = moments.has_swamping_mean();
  const Vector origin = moments.origin.head(p),
               mean = (is_swamped ? moments.offset : moments.mean()).head(p);
  const ShiftedRows shifted(rows.x, origin);
  const Vector level = product(mean, coef);
  // The residuals sum to zero but for rounding, which the mean would magnify. Each block's sum has
  // its own place, so that the total does not depend on the order of the threads.
  Matrix block_sums = Matrix::Zero(moments.is_centred ? ceil_div(rows.x.rows, 8) : 0, coef.cols());
  Matrix sums = normal_product(
      is_swamped ? ArrayView(shifted) : rows.x, coef, [&](Index first, MatrixRef fitted) {
        const Index count = fitted.rows();
        Matrix y = rows.y.middle_rows(first, count).to_matrix();
        y = (y.rowwise() - moments.origin.segment(p, k)).rowwise() - moments.offset.segment(p, k);
        fitted = problems.from_targets(y) - (fitted.rowwise() - level);
        if (!rows.weights.empty())
          fitted.array().colwise() *=
              rows.weights.middle_rows(first, count).to_matrix().col(0).array();
        if (moments.is_centred) block_sums.row(first / 8) = column_sums(fitted);
      });
  if (moments.is_centred) add_product(-1, mean.transpose(), column_sums(block_sums), sums);
  return sums;
}

}  // namespace

Gradient rounded_gradient(const Summary& summary, const Penalty& penalty, const Problems& problems,
                          ConstMatrixRef coef) {
  const auto stored = summary.source()->stored();
  const Matrix of_rows = stored && !stored->x.lazy
                             ? sum_stored_rows(*stored, summary.moments(), problems, coef)
                             : sum_centred_blocks(summary, problems, coef);
  Matrix deviation = coef;
  if (problems.prior_mean.size()) deviation -= problems.prior_mean;
  Gradient gradient{of_rows - penalty.times(deviation) * problems.shifts.asDiagonal(),
                    Vector(problems.size())};
  const std::vector<Exact> intercepts = intercepts_for(summary.moments(), problems, coef);
  for (Index c = 0; c < problems.size(); ++c) gradient.intercept[c] = intercepts[c].rounded();
  return gradient;
}

}  // namespace ridgekit

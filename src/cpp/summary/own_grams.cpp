#include "summary/own_grams.hpp"

#include "linalg/product.hpp"
#include "linalg/tile.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {

template <class Scalar>
PairedGrams<Scalar>::PairedGrams(Index side, Index n_sets)
    : sums(zeros(side * (side + 1) / 2, n_sets)),
      columns_(MatrixOf<Scalar>::Zero(side, kOwnBlockRows)),
      pairs_(kTileRows, kOwnBlockRows) {
  if constexpr (std::is_same_v<Scalar, float>)
    narrow_weights_.setZero(kOwnBlockRows, round_up(n_sets, kLanesOf<float>));
}

template <class Scalar>
void PairedGrams<Scalar>::add(ConstMatrixRef rows, ConstMatrixRef weights, Lookahead& ahead) {
  ArrayView(rows).transposed().copy_to(columns_.data(), kOwnBlockRows);
  const auto [right, stride] = [&] {
    if constexpr (std::is_same_v<Scalar, float>) {
      ArrayView(weights).copy_to(narrow_weights_.data(), narrow_weights_.cols());
      return std::pair<const float*, Index>(narrow_weights_.data(), narrow_weights_.cols());
    } else {
      return std::pair<const double*, Index>(weights.data(), weights.outerStride());
    }
  }();
  const Index n_tiles =
      ceil_div(sums.rows(), kTileRows) * ceil_div(sums.cols(), kTileColsOf<Scalar>);
  const Index n_fetching = ceil_div(ahead.n_lines, 2 * n_tiles);
  for (Index first = 0, i = 0, j = 0; first < sums.rows(); first += kTileRows) {
    const Index height = std::min<Index>(kTileRows, sums.rows() - first);
    for (Index r = 0; r < height; ++r) {
      using Column = Eigen::Array<Scalar, kOwnBlockRows, 1>;
      Column::Map(&pairs_(r, 0)) = Column::Map(&columns_(i, 0)) * Column::Map(&columns_(j, 0));
      if (++j == columns_.rows()) j = ++i;
    }
    for (Index c = 0; c < sums.cols(); c += kTileColsOf<Scalar>)
      add_tile(1,
               TileFactors<Scalar>{pairs_.data(), kOwnBlockRows, 1, right + c, stride, rows.rows(),
                                   &ahead, n_fetching},
               height, std::min<Index>(kTileColsOf<Scalar>, sums.cols() - c), &sums(first, c),
               sums.cols());
  }
}

template class PairedGrams<double>;
template class PairedGrams<float>;

void PickedGrams::add(std::span<const Index> picks, Matrix& block, MatrixRef gram) const {
  const Index p = rows_.cols, n = std::ssize(picks);
  const ArrayView& x = rows_.data.x;
  if (block.size() == 0) block.setZero(std::min(kOwnBlockRows, rows_.rows), simd::padded(side_));
  Lookahead ahead;
  for (Index first = 0; first < n; first += kOwnBlockRows) {
    check_interrupt();
    const Index end = std::min(first + kOwnBlockRows, n);
    auto own = block.topLeftCorner(end - first, side_);
    x.copy_rows_to(picks.subspan(first, own.rows()), block.data(), block.cols(), 1);
    for (Index i = 0; i < own.rows(); ++i) {
      if (rows_.is_centred) {
        own.row(i).head(p) -= rows_.origin;
        own(i, p) = 1;
      }
      if (rows_.data.weights.cols == 1) own.row(i) *= std::sqrt(rows_.weights[picks[first + i]]);
    }
    ahead.clear();
    if (x.col_stride > 0 && x.col_stride <= Index{sizeof(double)})
      for (const Index i : picks.subspan(end, std::min(kOwnBlockRows, n - end)))
        ahead.add(x.middle_rows(i, 1).data, p * x.col_stride);
    add_block_product(own, own, gram, &ahead);
  }
}

void PickedGrams::find(std::span<const Index> picks, Matrix& gram) {
  const Index n = std::ssize(picks), n_parts = threads_for(0.5 * n * side_ * side_);
  gram.setZero(side_, side_);
  parallel_sum(n, 8, n_parts, gram, [&](Index begin, Index end, MatrixRef sum) {
    Matrix block;
    add(picks.subspan(begin, end - begin), n_parts > 1 ? block : block_, sum);
  });
}

}  // namespace ridgekit

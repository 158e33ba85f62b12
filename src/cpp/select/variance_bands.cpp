#include "select/variance_bands.hpp"

#include "linalg/tile.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

// Narrow bands need fewer terms, and wide ones fewer mixtures.
constexpr Index kNarrowestBand = 16, kBandWidths[] = {64, 128, 256};
// A band ends where a variance has changed by this factor, so that its terms do not cancel.
constexpr double kMostBandRatio = 4;
// The most by which the terms of a variance may exceed it, which magnifies their rounding.
constexpr double kMostTermExcess = 16;
// Starting and storing a tile takes as long as this many steps of its product.
constexpr Index kTileOverhead = 8;

// The mixture and the terms whose product is `values`, by Gram-Schmidt with pivoting.
std::pair<Matrix, Matrix> few_terms(const Matrix& values, double tolerance) {
  const Index n = values.rows(), width = values.cols();
  const Vector sizes = values.cwiseAbs().rowwise().maxCoeff();
  const Matrix scaled = sizes.cwiseInverse().asDiagonal() * values;
  Matrix rest = scaled, excess = Matrix::Zero(n, width), mixture(n, n), terms(n, width);
  for (Index rank = 0, pivot; rank + 1 < std::min(n, width) && sizes.minCoeff() > 0; ++rank) {
    rest.rowwise().squaredNorm().maxCoeff(&pivot);
    terms.row(rank) = rest.row(pivot).normalized();
    for (Index s = 0; s < n; ++s) {
      const double amount = rest.row(s).dot(terms.row(rank));
      rest.row(s) -= amount * terms.row(rank);
      excess.row(s) += (amount * terms.row(rank)).cwiseAbs();
      mixture(s, rank) = sizes[s] * amount;
    }
    if (!(excess.array() <= kMostTermExcess * scaled.array().abs()).all()) break;
    if ((rest.array().abs() <= tolerance * scaled.array().abs()).all())
      return {mixture.leftCols(rank + 1), terms.topRows(rank + 1)};
  }
  if (width < n) return {values, Matrix::Identity(width, width)};
  return {Matrix::Identity(n, n), values};
}

Index band_width(const Matrix& variances, Index first, Index widest) {
  const Index most = std::min(widest, variances.cols() - first);
  const Eigen::ArrayXd start = variances.col(first).cwiseAbs();
  Index width = std::min(kNarrowestBand, most);
  for (; width < most; ++width) {
    const auto next = variances.col(first + width).array().abs();
    if ((next > kMostBandRatio * start || start > kMostBandRatio * next).any()) break;
  }
  return width;
}

VarianceBands cheapest_bands(const Matrix& variances, double tolerance) {
  std::optional<VarianceBands> best;
  for (const Index widest : kBandWidths)
    if (VarianceBands own(variances, tolerance, widest); !best || own.cost() < best->cost())
      best = std::move(own);
  return std::move(*best);
}

// c = a b for one whole tile.
template <class Scalar>
void store_tile(const TileFactors<Scalar>& factors, Scalar* c, Index c_stride) {
  simd::Register<Scalar> sums[kTileRows][kTileVectors];
  RIDGEKIT_UNROLL
  for (int r = 0; r < kTileRows; ++r) {
    RIDGEKIT_UNROLL
    for (int v = 0; v < kTileVectors; ++v) sums[r][v] = simd::Register<Scalar>{};
  }
  accumulate_tile(factors, sums);
  typedef simd::Register<Scalar> Unaligned __attribute__((aligned(sizeof(Scalar))));
  RIDGEKIT_UNROLL
  for (int r = 0; r < kTileRows; ++r) {
    RIDGEKIT_UNROLL
    for (int v = 0; v < kTileVectors; ++v)
      *reinterpret_cast<Unaligned*>(c + r * c_stride + v * kLanesOf<Scalar>) = sums[r][v];
  }
}

}  // namespace

VarianceBands::VarianceBands(const Matrix& variances, double tolerance, Index widest)
    : mixture(variances.rows(), 0) {
  for (Index first = 0, width; first < variances.cols(); first += width) {
    width = band_width(variances, first, widest);
    auto [amounts, terms] = few_terms(variances.middleCols(first, width), tolerance);
    mixture.conservativeResize(Eigen::NoChange, mixture.cols() + amounts.cols());
    mixture.rightCols(amounts.cols()) = amounts;
    bands.push_back({first, std::move(terms)});
  }
}

double VarianceBands::cost() const {
  double total = mixture.cols() * (round_up(mixture.rows(), kTileRows) + kTileOverhead);
  for (const Band& band : bands) total += band.terms.size();
  return total;
}

template <class Scalar>
BandedFits<Scalar>::BandedFits(const Matrix& along, const Matrix& variances, double tolerance)
    : bands_(cheapest_bands(variances, tolerance)) {
  mixture_.setZero(round_up(variances.rows(), kTileRows), bands_.mixture.cols());
  mixture_.topRows(variances.rows()) = bands_.mixture.cast<Scalar>();
  Index length = 0;
  for (const auto& band : bands_.bands) length += band.terms.size();
  spread_.resize(ceil_div(along.rows(), kTileRows), length * kTileRows);
  prefer_huge_pages(spread_.data(), spread_.size() * sizeof(Scalar));
  parallel_for(spread_.rows(), threads_for(16.0 * spread_.size()), [&](Index tile) {
    const Index top = tile * kTileRows, height = std::min<Index>(kTileRows, along.rows() - top);
    Matrix columns = Matrix::Zero(along.cols(), kTileRows);
    ArrayView(along.middleRows(top, height)).transposed().copy_to(columns.data(), kTileRows);
    Scalar* out = &spread_(tile, 0);
    for (const auto& [first, terms] : bands_.bands)
      for (Index term = 0; term < terms.rows(); ++term)
        for (Index j = 0; j < terms.cols(); ++j)
          for (int r = 0; r < kTileRows; ++r)
            *out++ = static_cast<Scalar>(terms(term, j) * columns(first + j, r));
  });
}

template <class Scalar>
MatrixOf<Scalar> BandedFits<Scalar>::fits(const ArrayView& seen) const {
  constexpr Index kCols = kTileColsOf<Scalar>, kBlock = kTileRows * kStripTargets;
  const Index side = seen.rows, n_terms = mixture_.cols(), width = round_up(seen.cols, kCols);
  MatrixOf<Scalar> packed(width / kCols * side, kCols);
  if (width > seen.cols) packed.bottomRows(side).setZero();
  for (Index j = 0; j < width; j += kCols)
    seen.block(0, j, side, std::min(kCols, seen.cols - j)).copy_to(packed.data() + j * side, kCols);
  // A cache line of padding keeps the rows from aliasing.
  constexpr Index kPadding = Lookahead::kLine / sizeof(Scalar);
  MatrixOf<Scalar> parts(n_terms, kBlock + kPadding),
      found(mixture_.rows(), spread_.rows() * kBlock + kPadding);
  for (Index tile = 0; tile < spread_.rows(); ++tile) {
    const Scalar* a = &spread_(tile, 0);
    Index part = 0;
    for (const auto& [first, terms] : bands_.bands) {
      const Index depth = terms.cols();
      for (Index j = 0; j < width; j += kCols)
        for (Index term = 0; term < terms.rows(); ++term)
          store_tile<Scalar>({a + term * depth * kTileRows, 1, kTileRows,
                              packed.data() + j * side + first * kCols, kCols, depth},
                             &parts(part + term, j), kStripTargets);
      a += terms.size() * kTileRows;
      part += terms.rows();
    }
    for (Index row = 0; row < kBlock; row += kStripTargets)
      for (Index j = row; j < row + width; j += kCols)
        for (Index s = 0; s < mixture_.rows(); s += kTileRows)
          store_tile<Scalar>({&mixture_(s, 0), n_terms, 1, &parts(0, j), parts.cols(), n_terms},
                             &found(s, tile * kBlock + j), found.cols());
  }
  return found;
}

template class BandedFits<float>;
template class BandedFits<double>;

}  // namespace ridgekit

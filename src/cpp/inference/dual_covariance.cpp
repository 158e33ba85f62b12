#include "inference/dual_covariance.hpp"

#include "data/shifted_rows.hpp"
#include "data/subset.hpp"
#include "factor/ladder.hpp"
#include "linalg/product.hpp"
#include "linalg/qr.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

// Woodbury's difference serves while the bound on its relative error is below this. The bound is
// for the worst direction, and the error is usually a hundred times less.
constexpr double kDifferenceTolerance = 1e-9;

// Doubles in a block that stays in the second cache level, and in one of whole rows of X.
constexpr Index kCachedBlock = 1 << 15, kWholeRowsBlock = 1 << 21;
// A block of features is at least this wide, so that products with it run at full speed.
constexpr Index kLeastBlockWidth = 240;

// A triangular root halves the product with X, which repays its QR from this many features a row.
constexpr Index kFeaturesForTriangle = 6;
// The steps in which products skip a triangle's zeros.
constexpr Index kTriangleStep = 48;

// The samples of X about the origin.
class KeptRows {
 public:
  explicit KeptRows(const DualCovariance& dual)
      : rows_(std::ssize(dual.samples) < dual.x.rows ? pick_rows(dual.x, dual.samples)
                                                     : Picked{dual.x}),
        shifted_(rows_.view, dual.origin),
        view(shifted_.view()) {}

 private:
  Picked rows_;
  ShiftedRows shifted_;

 public:
  const ArrayView view;
};

// The distinct shifts, each by the first column that has it.
struct DistinctShifts {
  explicit DistinctShifts(const Vector& shifts) : place_of(shifts.size()) {
    for (const Indices& group : group_by_shift(shifts)) {
      for (const Index c : group) place_of[c] = std::ssize(columns);
      columns.push_back(group[0]);
    }
  }

  Indices columns, place_of;
};

// Vectors are columns, with an entry for each scaled feature and then one for each sample. This
// removes their part in the span of the dual's stacked design, [B' M^1/2; shift^1/2 I].
void project_out(const DualCovariance& dual, const ArrayView& x, Index c, Matrix& vectors) {
  auto of_features = vectors.topRows(x.cols), of_samples = vectors.bottomRows(x.rows);
  const Vector sample_scales = std::sqrt(dual.shifts[c]) * dual.root_weights.cwiseInverse();
  Matrix scaled = dual.scales.asDiagonal() * of_features;
  Matrix seen = sample_scales.asDiagonal() * of_samples;
  add_product(1, x, scaled, seen);
  const Matrix along = dual.variances.col(c).asDiagonal() * product(dual.root.transpose(), seen);
  const Matrix amounts = product(dual.root, along);
  scaled.setZero();
  add_product(1, x.transposed(), amounts, scaled);
  of_features -= dual.scales.asDiagonal() * scaled;
  of_samples -= sample_scales.asDiagonal() * amounts;
}

// v'(I - B'PB)v for each row v, as the squared length of a residual. Nothing cancels in that, and
// the inverse's error enters only squared.
Vector residual_lengths(const DualCovariance& dual, const ArrayView& x, Index c,
                        const Matrix& scaled_rows) {
  Matrix vectors = zeros(dual.n_normals(), scaled_rows.rows());
  vectors.topRows(x.cols) = transpose_of(scaled_rows);
  project_out(dual, x, c, vectors);
  const Vector lengths = column_sums(vectors.cwiseAbs2());
  const Vector errors =
      std::pow(kEpsilon * dual.amplification, 2) * scaled_rows.rowwise().squaredNorm();
  if (!(errors.array() > kEpsilon * lengths.array()).any()) return lengths;
  project_out(dual, x, c, vectors);
  return column_sums(vectors.cwiseAbs2());
}

// From the squared length of each vector, and the part of it that the data explain at each distinct
// shift, to its variance in each column. write_row(i, row) gives vector i over a row of zeros.
Matrix unexplained_variances(const DualCovariance& dual, const ArrayView& x,
                             const DistinctShifts& distinct, const Vector& whole, Matrix explained,
                             FunctionRef<void(Index, MatrixRef)> write_row) {
  const Index step = std::max<Index>(kWholeRowsBlock / dual.n_normals(), 8);
  Matrix& left = explained;
  for (Index s = 0; s < left.cols(); ++s) {
    Indices cancelled;
    for (Index i = 0; i < left.rows(); ++i) {
      const double error = kEpsilon * dual.amplification * explained(i, s);
      left(i, s) = whole[i] - explained(i, s);
      if (error > kDifferenceTolerance * left(i, s) || !std::isfinite(left(i, s)))
        cancelled.push_back(i);
    }
    for (Index first = 0; first < std::ssize(cancelled); first += step) {
      check_interrupt();
      Matrix rows = zeros(std::min(step, std::ssize(cancelled) - first), x.cols);
      for (Index i = 0; i < rows.rows(); ++i) write_row(cancelled[first + i], rows.row(i));
      const Vector lengths = residual_lengths(dual, x, distinct.columns[s], rows);
      for (Index i = 0; i < rows.rows(); ++i) left(cancelled[first + i], s) = lengths[i];
    }
    left.col(s) /= dual.shifts[distinct.columns[s]];
  }
  return take_columns(left, distinct.place_of);
}

void visit_feature_blocks(const DualCovariance& dual, const ArrayView& x,
                          FunctionRef<void(Index, const ArrayView&)> visit) {
  const Index width = kLeastBlockWidth;
  parallel_blocks(
      x.cols, width, threads_for(double(x.cols) * dual.root.size()),
      [&](Index first, Index count) { visit(first, x.block(0, first, x.rows, count)); });
}

// A block of the scaled rows, less what the free part predicts of them.
void read_scaled(const DualCovariance& dual, const ArrayView& rows, const Matrix& along,
                 Index first, Index column, MatrixRef block) {
  const Index count = block.rows(), width = block.cols();
  rows.block(first, column, count, width).copy_to(block.data(), block.outerStride());
  if (const auto origin = dual.origin.segment(column, width); !origin.isZero(0))
    block.rowwise() -= origin;
  add_product(-1, along.middleRows(first, count), dual.regressions.middleCols(column, width),
              block);
  if (const auto scales = dual.scales.segment(column, width); !scales.isOnes(0))
    block.array().rowwise() *= scales.array();
}

// For each column b of X, b'Pb at each distinct shift.
Matrix explained_squares(const DualCovariance& dual, const ArrayView& x, const Matrix& variances) {
  const Index n = x.rows, p = x.cols;
  Matrix triangle;
  if (!x.is_sparse() && variances.cols() == 1 && p >= kFeaturesForTriangle * n)
    triangle =
        triangle_of(Matrix(dual.root * variances.col(0).cwiseSqrt().asDiagonal()).transpose());
  Matrix explained = zeros(p, variances.cols());
  visit_feature_blocks(dual, x, [&](Index feature, const ArrayView& block) {
    auto own = explained.middleRows(feature, block.cols);
    if (triangle.size() == 0) {
      Matrix along = product(block.transposed(), dual.root);
      along = along.cwiseAbs2();
      return add_product(1, along, variances, own);
    }
    Matrix along = Matrix::Zero(n, block.cols);
    for (Index first = 0; first < n; first += kTriangleStep) {
      const Index end = std::min(first + kTriangleStep, n);
      add_product(1, triangle.block(0, first, end, end - first),
                  block.middle_rows(first, end - first), along.topRows(end));
    }
    own = column_sums(along.cwiseAbs2()).transpose();
  });
  return explained;
}

}  // namespace

Matrix DualCovariance::combine_rows(const Matrix& amounts) const {
  const KeptRows kept(*this);
  return kept.view.is_sparse() ? transpose_of(product(kept.view.transposed(), amounts))
                               : product(amounts.transpose(), kept.view);
}

Matrix DualCovariance::of_coef(ConstMatrixRef free_root) const {
  const KeptRows kept(*this);
  const DistinctShifts distinct(shifts);
  Vector whole = scales.cwiseAbs2();
  Matrix explained = explained_squares(*this, kept.view, take_columns(variances, distinct.columns));
  explained = whole.asDiagonal() * (whole.asDiagonal() * explained);
  // A free feature's vector is not a unit one, and NaN sends it the careful way.
  for (const Index j : free_features) whole[j] = kNaN;
  return unexplained_variances(
      *this, kept.view, distinct, whole, std::move(explained), [&](Index j, MatrixRef row) {
        row(0, j) = scales[j];
        if (scales[j] > 0) return;
        const Index f = std::ranges::lower_bound(free_features, j) - free_features.begin();
        row = product(free_root.col(f).transpose(), regressions).cwiseProduct(scales);
      });
}

void DualCovariance::for_each_feature_block(
    FunctionRef<void(Index, const ArrayView&)> visit) const {
  visit_feature_blocks(*this, KeptRows(*this).view, visit);
}

DualCovariance::Products DualCovariance::products_with(const ArrayView& rows,
                                                       const Matrix& along) const {
  const KeptRows kept(*this);
  const Index n = kept.view.rows, p = x.cols;
  const bool is_scaled = !scales.isOnes(0);
  // A sparse product takes all the columns at once.
  const bool is_sparse = kept.view.is_sparse();
  const Index height =
      is_sparse ? std::min(std::max<Index>(kWholeRowsBlock / p, 8), rows.rows) : rows.rows;
  const Index width =
      is_sparse ? p : std::min(p, std::max(kLeastBlockWidth, kCachedBlock / rows.rows));
  Matrix seen = zeros(n, rows.rows), buffer = uninitialised(height, width);
  Vector whole = Vector::Zero(rows.rows);
  for (Index first = 0; first < rows.rows; first += height) {
    for (Index column = 0; column < p; column += width) {
      check_interrupt();
      auto block =
          buffer.topLeftCorner(std::min(height, rows.rows - first), std::min(width, p - column));
      read_scaled(*this, rows, along, first, column, block);
      whole.segment(first, block.rows()) += block.rowwise().squaredNorm().transpose();
      if (is_scaled) block.array().rowwise() *= scales.segment(column, block.cols()).array();
      // Without an intercept, this is all that its standard error costs.
      if (block.isZero(0)) continue;
      add_product(1, kept.view.block(0, column, n, block.cols()), block.transpose(),
                  seen.middleCols(first, block.rows()));
    }
  }
  return {std::move(seen), std::move(whole)};
}

void DualCovariance::read_row(const ArrayView& rows, const Matrix& along, Index i,
                              MatrixRef row) const {
  read_scaled(*this, rows, along, i, 0, row);
}

Matrix DualCovariance::refined_influences(Index c, const Matrix& scaled_rows) const {
  const KeptRows kept(*this);
  Matrix vectors = zeros(n_normals(), scaled_rows.rows());
  vectors.topRows(x.cols) = transpose_of(scaled_rows);
  for (int pass = 0; pass < 2; ++pass) project_out(*this, kept.view, c, vectors);
  return transpose_of(vectors.bottomRows(root.rows())) *
         (root_weights / -std::sqrt(shifts[c])).asDiagonal();
}

Matrix DualCovariance::of_rows(const ArrayView& rows, const Matrix& along) const {
  const auto [seen, whole] = products_with(rows, along);
  const KeptRows kept(*this);
  const DistinctShifts distinct(shifts);
  const Matrix squares = product(seen.transpose(), root).cwiseAbs2();
  return unexplained_variances(*this, kept.view, distinct, whole,
                               product(squares, take_columns(variances, distinct.columns)),
                               [&](Index i, MatrixRef row) { read_row(rows, along, i, row); });
}

// A draw from the prior, less the fit to the data that it and a draw of the noise would give
// (Matheron's rule). Columns that share their normal values are then rightly correlated.
Matrix DualCovariance::draw(Index c, ConstMatrixRef normals) const {
  const KeptRows kept(*this);
  Matrix vectors = transpose_of(normals);
  // The second pass removes the first one's rounding, which would swamp a small variance.
  for (int pass = 0; pass < 2; ++pass) project_out(*this, kept.view, c, vectors);
  Matrix draws = transpose_of(vectors.topRows(x.cols));
  draws.array().rowwise() *= scales.array() / std::sqrt(shifts[c]);
  return draws;
}

}  // namespace ridgekit

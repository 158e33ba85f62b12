#include "select/variance_bands.hpp"

#include "linalg/product.hpp"
#include "runtime/memory.hpp"

namespace ridgekit {
namespace {

// Narrow bands need fewer terms, and wide ones make faster products.
constexpr Index kBands = 8, kNarrowestBand = 32, kWidestBand = 256;

// The mixture and the terms whose product is `values`, by Gram-Schmidt with pivoting.
std::pair<Matrix, Matrix> few_terms(const Matrix& values, double tolerance) {
  const Index n = values.rows();
  const Vector sizes = values.cwiseAbs().rowwise().maxCoeff();
  const Matrix scaled = sizes.cwiseInverse().asDiagonal() * values;
  Matrix rest = scaled, mixture(n, n), terms(n, values.cols());
  for (Index rank = 0, pivot; rank + 1 < n; ++rank) {
    rest.rowwise().squaredNorm().maxCoeff(&pivot);
    terms.row(rank) = rest.row(pivot).normalized();
    for (Index s = 0; s < n; ++s) {
      const double amount = rest.row(s).dot(terms.row(rank));
      rest.row(s) -= amount * terms.row(rank);
      mixture(s, rank) = sizes[s] * amount;
    }
    // The subtractions have rounded by epsilon, which `rest` does not show.
    if ((rest.array().abs() + kEpsilon <= tolerance * scaled.array().abs()).all())
      return {mixture.leftCols(rank + 1), terms.topRows(rank + 1)};
  }
  return {Matrix::Identity(n, n), values};
}

}  // namespace

VarianceBands::VarianceBands(const Matrix& variances, double tolerance)
    : mixture_(variances.rows(), 0) {
  const Index size = variances.cols(),
              width = std::clamp(ceil_div(size, kBands), kNarrowestBand, kWidestBand);
  for (Index first = 0; first < size; first += width) {
    auto [mixture, terms] =
        few_terms(variances.middleCols(first, std::min(width, size - first)), tolerance);
    mixture_.conservativeResize(Eigen::NoChange, mixture_.cols() + mixture.cols());
    mixture_.rightCols(mixture.cols()) = mixture;
    bands_.push_back({first, std::move(terms)});
  }
}

double VarianceBands::cost() const {
  double total = mixture_.size();
  for (const Band& band : bands_) total += band.terms.size();
  return total;
}

std::vector<Matrix> VarianceBands::spread(const Matrix& along) const {
  const Index m = along.rows();
  std::vector<Matrix> found;
  for (const auto& [first, terms] : bands_) {
    Matrix& stack = found.emplace_back(uninitialised(terms.rows() * m, terms.cols()));
    for (Index i = 0; i < stack.rows(); ++i)
      stack.row(i) = along.row(i % m).segment(first, terms.cols()).cwiseProduct(terms.row(i / m));
  }
  return found;
}

Matrix VarianceBands::fits(const std::vector<Matrix>& spread, const ArrayView& seen) const {
  const Index m = spread[0].rows() / bands_[0].terms.rows(), n_terms = mixture_.cols();
  Matrix parts = zeros(n_terms * m, seen.cols);
  for (Index b = 0, row = 0; b < std::ssize(bands_); row += spread[b++].rows())
    add_product(1, spread[b], seen.middle_rows(bands_[b].first, spread[b].cols()),
                parts.middleRows(row, spread[b].rows()));
  return product(mixture_, Matrix::Map(parts.data(), n_terms, m * seen.cols));
}

}  // namespace ridgekit

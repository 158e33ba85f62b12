#include "select/rounded_forms.hpp"

#include "linalg/probes.hpp"
#include "linalg/tile.hpp"

namespace ridgekit {
namespace {

// With fewer features the products take little of the time, and with fewer rows for each of them
// too many leverages are large.
constexpr Index kLeastRoundedFeatures = 64, kLeastRowsPerFeature = 4;
// Up to this leverage, the rounding of its sum of squares does not grow in 1 less it.
constexpr double kMostRoundedLeverage = 0.5;
// The error of a leverage that the probes may show, by Cauchy-Schwarz, as a share of 1 less it.
// Squared errors are promised to 1e-5, which would allow five times this.
constexpr Index kLeverageProbes = 4;
constexpr double kProbedSlackShare = 1e-6;

}  // namespace

std::optional<RoundedForms> RoundedForms::of(const Expansion& expansion, Index n_rows) {
  const Index p = expansion.inverses[0].root.cols();
  if (expansion.grid.precision != Precision::float32 || expansion.inverses.size() > 1 ||
      p < kLeastRoundedFeatures || n_rows < kLeastRowsPerFeature * p)
    return {};
  return RoundedForms(expansion);
}

RoundedForms::RoundedForms(const Expansion& expansion) : expansion_(expansion) {
  const Inverse& inverse = expansion.inverses[0];
  const Vector greatest = inverse.variances.rowwise().maxCoeff();
  const Matrix directions = transpose_of(inverse.root) * greatest.cwiseSqrt().asDiagonal();
  // Zeros pad the images to whole registers.
  const Index size = greatest.size(), padded = round_up(size, kLanesOf<float>);
  directions_.setZero(directions.rows(), padded);
  directions_.leftCols(size) = directions.cast<float>();
  shares_.setZero(padded, inverse.variances.cols());
  shares_.topRows(size) = (greatest.cwiseInverse().asDiagonal() * inverse.variances).cast<float>();
  probes_of_image_ = probes_of_diagonal(Vector::Ones(padded), kLeverageProbes).cast<float>();
  probes_of_row_ = product(directions, probes_of_image_.leftCols(size).transpose());
}

Matrix RoundedForms::forms(ConstMatrixRef rows, const Vector& weights) const {
  MatrixOf<float> images = MatrixOf<float>::Zero(rows.rows(), directions_.cols());
  add_product(1, rows, directions_, images);
  Matrix misses = product(rows, probes_of_row_);
  for (Index i = 0; i < rows.rows(); ++i) {
    for (Index probe = 0; probe < kLeverageProbes; ++probe)
      misses(i, probe) -= images.row(i).dot(probes_of_image_.row(probe));
    images.row(i) = images.row(i).cwiseAbs2();
  }
  Matrix found = product(images, shares_, Precision::float32);
  Indices doubtful;
  for (Index i = 0; i < rows.rows(); ++i) {
    const double leverage = weights[i] * found.row(i).maxCoeff<Eigen::PropagateNaN>(),
                 miss = 2 * std::sqrt(leverage * weights[i] * misses.row(i).squaredNorm());
    if (!(leverage <= kMostRoundedLeverage && miss <= kProbedSlackShare * (1 - leverage)))
      doubtful.push_back(i);
  }
  if (!doubtful.empty())
    put_rows(expansion_.forms(expansion_.along(take_rows(rows, doubtful))), doubtful, found);
  return found;
}

}  // namespace ridgekit

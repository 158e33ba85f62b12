#include "select/many_errors.hpp"

#include "linalg/probes.hpp"
#include "linalg/tile.hpp"
#include "runtime/parallel.hpp"
#include "select/variance_bands.hpp"

namespace ridgekit {
namespace {

// With fewer targets, or a smaller basis, the products cost less than preparing their bands.
constexpr Index kLeastBandedTargets = 96, kLeastBandedSide = 48;
// With fewer targets, float32 saves less than its probes cost.
constexpr Index kLeastSingleTargets = 192;

// The rounding of variances in bands: for float64 X, for float32 X, and beside float32 products.
constexpr double kBandTolerance = 1e-13, kSingleBandTolerance = 1e-8, kRoundedBandTolerance = 2e-6;

// Sums of squared errors are promised to 1e-5, which holds if the errors themselves are within 5e-6
// of their length. The probes must show half of that.
constexpr Index kErrorProbes = 8;
constexpr double kProbedErrorShare = 2.5e-6;

// The errors at some scales that one inverse serves, from products in Scalar.
template <class Scalar>
class ErrorPass {
 public:
  ErrorPass(const Expansion& expansion, const HeldOutRule& rule, Index first_scale, Indices scales,
            HeldOut& sums)
      : rule_(rule),
        scales_(std::move(scales)),
        shifts_(shifts_of(expansion.grid, scales_)),
        sums_(sums),
        seen_(expansion.seen(shifts_[0])),
        along_(rule.along[expansion.inverse_at(shifts_[0])]),
        variances_(expansion.variances(shifts_)),
        fits_(along_, variances_, tolerance(expansion.grid, sums)) {
    if (!rule.block_gains.empty())
      for (const Index scale : scales_)
        block_gains_.push_back(rule.block_gains[scale - first_scale].cast<Scalar>());
    weigh_rows();
    if (kIsRounded) prepare_probes(first_scale);
  }

  // Adds the errors of a strip at the `wanted` scales, and returns those that the probes refuse.
  Indices add(Index strip, const Indices& wanted) const {
    check_interrupt();
    const Range targets{strip * kStripTargets,
                        std::min(kStripTargets, seen_.cols() - strip * kStripTargets)};
    const ArrayView seen = seen_.middleCols(targets.first, targets.count);
    const MatrixOf<Scalar> all_fits = fits_.fits(seen);
    const Matrix exact = kIsRounded ? product(probes_of_seen_, seen) : Matrix(),
                 y = strip_of(rule_.targets, targets),
                 held_out = kIsRounded ? correlated_targets(targets) : Matrix();
    Matrix errors(along_.rows(), targets.count);
    Indices refused;
    for (Index s = 0; s < std::ssize(scales_); ++s) {
      if (!std::ranges::binary_search(wanted, scales_[s])) continue;
      const ArrayView fits(&all_fits(s, 0), errors.rows(), targets.count, kStripTargets, 1);
      Matrix misses = errors_from(s, fits, y, errors);
      const Vector squares = kIsRounded || rule_.is_triangular ? squares_of(errors) : Vector();
      if (kIsRounded) {
        misses -= exact.middleRows(s * kErrorProbes, kErrorProbes);
        const Vector allowed =
            kProbedErrorShare * kProbedErrorShare *
            (held_out.size() ? squares.cwiseMin(correlated_squares(errors, held_out)) : squares);
        if (!(column_squares(misses).array() <= allowed.array()).all() || !allowed.allFinite()) {
          refused.push_back(scales_[s]);
          continue;
        }
      }
      if (rule_.is_triangular || (kIsRounded && sums_.takes_squares())) {
        sums_.add_squares(scales_[s], targets, squares, total_weight_);
        continue;
      }
      for_each_run(rule_.places, [&](Index position, Range run) {
        sums_.add_targets(run.first, scales_[s], targets, errors.middleRows(position, run.count));
      });
    }
    return refused;
  }

 private:
  static constexpr bool kIsRounded = std::is_same_v<Scalar, float>;

  static Indices shifts_of(const Grid& grid, Indices scales) {
    for (Index& scale : scales) scale = grid.place(scale, 0);
    return scales;
  }

  static double tolerance(const Grid& grid, const HeldOut& sums) {
    if (kIsRounded) return kRoundedBandTolerance;
    // A score of the predictions may depend on the last digits of the errors.
    const bool needs_all_digits = sums.keeps_errors() || sums.metric == Metric::correlation;
    return grid.precision == Precision::float64 || needs_all_digits ? kBandTolerance
                                                                    : kSingleBandTolerance;
  }

  static Matrix strip_of(const ArrayView& values, Range targets) {
    return values.empty() ? Matrix()
                          : values.block(0, targets.first, values.rows, targets.count).to_matrix();
  }

  void weigh_rows() {
    const Index m = along_.rows();
    weights_.setOnes(m);
    for (Index i = 0; i < m; ++i) {
      if (!sums_.rows.weights.empty()) weights_[i] = sums_.rows.weights(rule_.places[i], 0);
      if (rule_.row_gains.size() && rule_.row_gains.row(i).hasNaN()) weights_[i] = 0;
    }
    total_weight_ = weights_.sum();
    if (rule_.is_triangular) weights_.setOnes();
  }

  void prepare_probes(Index first_scale) {
    probes_of_errors_ = probes_of_diagonal(weights_.cwiseSqrt(), kErrorProbes);
    probes_of_fits_ = probes_of_errors_.replicate(std::ssize(scales_), 1);
    for (Index s = 0; s < std::ssize(scales_); ++s) {
      auto own = probes_of_fits_.middleRows(s * kErrorProbes, kErrorProbes);
      if (!rule_.block_gains.empty())
        own = product(probes_of_errors_, rule_.block_gains[scales_[s] - first_scale]);
      for (Index i = 0; i < rule_.row_gains.rows(); ++i)
        if (weights_[i] > 0) own.col(i) *= rule_.row_gains(i, shifts_[s]);
    }
    probes_of_seen_ = product(probes_of_fits_, along_);
    for (Index row = 0; row < probes_of_seen_.rows(); ++row)
      probes_of_seen_.row(row).array() *= variances_.row(row / kErrorProbes).array();
  }

  // The fits lie as a tile reads them, so they need no packing.
  void multiply(const MatrixOf<Scalar>& gains, const Scalar* fits, Matrix& errors) const {
    const Index m = errors.rows(), k = errors.cols();
    errors.setZero();
    for (Index i = 0; i < m; i += kTileRows) {
      const Index height = std::min<Index>(kTileRows, m - i),
                  length = rule_.is_triangular ? i + height : m,
                  step = even_step(length, kNarrowDepth);
      for (Index l = 0; l < length; l += step)
        for (Index j = 0; j < k; j += kTileColsOf<Scalar>)
          add_tile(1,
                   TileFactors<Scalar>{&gains(i, l), m, 1, fits + l * kStripTargets + j,
                                       kStripTargets, std::min(step, length - l)},
                   height, std::min<Index>(kTileColsOf<Scalar>, k - j), &errors(i, j), k);
    }
  }

  // Fills `errors`. In float32 it returns the probes of the fits times their gains.
  Matrix errors_from(Index s, const ArrayView& fits, const Matrix& y, Matrix& errors) const {
    if (!block_gains_.empty()) {
      multiply(block_gains_[s], reinterpret_cast<const Scalar*>(fits.data), errors);
      return kIsRounded ? product(probes_of_errors_, errors) : Matrix();
    }
    fits.copy_to(errors.data(), errors.cols());
    const Matrix probes =
        kIsRounded ? product(probes_of_fits_.middleRows(s * kErrorProbes, kErrorProbes), errors)
                   : Matrix();
    for (Index i = 0; i < errors.rows(); ++i) {
      const double gain = rule_.row_gains.size() ? rule_.row_gains(i, shifts_[s]) : 1;
      if (y.size())
        errors.row(i) = gain * (y.row(i) - errors.row(i));
      else
        errors.row(i) *= gain;
    }
    return probes;
  }

  // The held-out targets about their first row, if the score is a correlation.
  Matrix correlated_targets(Range targets) const {
    if (sums_.metric != Metric::correlation) return {};
    Matrix y(along_.rows(), targets.count);
    for_each_run(rule_.places, [&](Index position, Range run) {
      sums_.rows.y.block(run.first, targets.first, run.count, targets.count)
          .copy_to(&y(position, 0), targets.count);
    });
    return y.rowwise() - y.row(0);
  }

  Vector squares_of(const Matrix& errors) const {
    Vector squares = Vector::Zero(errors.cols());
    for (Index i = 0; i < errors.rows(); ++i)
      if (weights_[i] > 0) squares += weights_[i] * errors.row(i).cwiseAbs2();
    return squares;
  }

  // A correlation looks at the predictions, which a large alpha leaves far smaller than the errors.
  // Rounding has no direction, so its effect on one falls with the root of the rows.
  Vector correlated_squares(const Matrix& errors, const Matrix& y) const {
    if (total_weight_ == 0) return Vector::Zero(errors.cols());
    Matrix predicted = y - errors;
    Vector means = Vector::Zero(errors.cols());
    for (Index i = 0; i < errors.rows(); ++i)
      if (weights_[i] > 0) means += weights_[i] / total_weight_ * predicted.row(i);
    for (Index i = 0; i < errors.rows(); ++i) predicted.row(i) -= means;
    return total_weight_ / weights_.maxCoeff() * squares_of(predicted);
  }

  const HeldOutRule& rule_;
  const Indices scales_, shifts_;
  HeldOut& sums_;
  const Matrix &seen_, &along_, variances_;
  const BandedFits<Scalar> fits_;
  std::vector<MatrixOf<Scalar>> block_gains_;
  Vector weights_;  // of the rows that the gains give
  double total_weight_;
  // The same probes at three stages. The last two have a block of rows for each scale.
  Matrix probes_of_errors_, probes_of_fits_, probes_of_seen_;
};

Indices joined(const Indices& some, const Indices& others) {
  Indices all;
  std::ranges::set_union(some, others, std::back_inserter(all));
  return all;
}

// For the scales of one inverse. Those that fail in each of the first strips are not tried again.
void add_strips(const Expansion& expansion, const HeldOutRule& rule, Index first_scale,
                const Indices& scales, HeldOut& sums) {
  const Index k = expansion.grid.n_targets(), n_strips = ceil_div(k, kStripTargets);
  const Index n_threads = threads_for(double(rule.along[0].size()) * k * scales.size());
  std::vector<Indices> left(n_strips, scales);
  // Errors that are kept may go to any scorer.
  if (expansion.grid.precision == Precision::float32 && !sums.keeps_errors() &&
      k >= kLeastSingleTargets) {
    std::optional<ErrorPass<float>> pass;
    pass.emplace(expansion, rule, first_scale, scales, sums);
    const Index n_first = std::min(n_threads, n_strips);
    parallel_for(n_first, n_threads, [&](Index strip) { left[strip] = pass->add(strip, scales); });
    Indices hopeless, sound;
    for (const Index scale : scales) {
      const auto refuses = [&](const Indices& own) { return std::ranges::count(own, scale) > 0; };
      (std::all_of(left.begin(), left.begin() + n_first, refuses) ? hopeless : sound)
          .push_back(scale);
    }
    if (!sound.empty() && n_first < n_strips) {
      if (!hopeless.empty()) pass.emplace(expansion, rule, first_scale, sound, sums);
      parallel_for(n_strips - n_first, n_threads, [&](Index task) {
        left[n_first + task] = joined(hopeless, pass->add(n_first + task, sound));
      });
    }
  }
  Indices refused = std::accumulate(left.begin(), left.end(), Indices(), joined);
  if (refused.empty()) return;
  const ErrorPass<double> pass(expansion, rule, first_scale, std::move(refused), sums);
  parallel_for(n_strips, n_threads, [&](Index strip) {
    if (!left[strip].empty()) pass.add(strip, left[strip]);
  });
}

}  // namespace

bool suits_many_errors(const Expansion& expansion, const HeldOut& sums) {
  const Grid& grid = expansion.grid;
  return grid.n_targets() >= kLeastBandedTargets && grid.groups.size() == 1 &&
         grid.model.rotation.back.size() == 0 && !joins_targets(sums.metric) &&
         !sums.rows.omit_nan && expansion.inverses[0].variances.rows() >= kLeastBandedSide;
}

void add_many_errors(const Expansion& expansion, const HeldOutRule& rule, Range scales,
                     HeldOut& sums) {
  std::vector<Indices> by_inverse(expansion.inverses.size());
  for (Index scale = scales.first; scale < scales.end(); ++scale)
    by_inverse[expansion.inverse_at(expansion.grid.place(scale, 0))].push_back(scale);
  for (const Indices& own : by_inverse)
    if (!own.empty()) add_strips(expansion, rule, scales.first, own, sums);
}

}  // namespace ridgekit

#include "posterior/evidence.hpp"

#include "gram/data_rows.hpp"
#include "gram/design.hpp"
#include "linalg/jacobi.hpp"
#include "linalg/product.hpp"
#include "linalg/qr.hpp"
#include "linalg/triangular.hpp"
#include "posterior/posterior.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "solve/observed.hpp"
#include "solve/row_space.hpp"
#include "solve/solve.hpp"

namespace ridgekit {
namespace {

// The search runs from kBelow times the least eigenvalue of the data to kAbove times the greatest.
constexpr double kBelow = 1e-18, kAbove = 1e8;
constexpr double kGridStep = 0.5;  // in ln alpha

// The evidence at the best G for each alpha, which is G = n S^-1 for the penalised residual
// products S. With singular values, S is a sum of positive terms and nothing cancels.
class Profile {
 public:
  Profile(const Data& data, const Model& model) {
    const DataRows rows(data);
    Design design(rows, summarise(rows, model.fit_intercept, Extent::all_columns));
    const Moments& moments = design.moments();
    const Index p = moments.n_features, k = moments.n_targets;
    if (moments.n_samples == 0) throw NoData();
    n_free_ = moments.n_samples - model.fit_intercept;
    if (k > n_free_)
      throw BadInput("Y has " + std::to_string(k) + " targets and only " + std::to_string(n_free_) +
                     " independent rows, too few to learn the noise precision");
    Matrix r = design.triangle().r;
    if (model.prior_mean.size()) add_product(-1, r.leftCols(p), model.prior_mean, r.rightCols(k));
    const double threshold = rank_threshold(moments.n_samples, p + k),
                 singular = 1 / (threshold * threshold);
    if (!(scaled_inverse_norm(triangle_of(r.rightCols(k)),
                              moments.raw_squares.segment(p, k).cwiseSqrt(), singular) < singular))
      throw BadInput(
          "the targets are collinear or constant, so their noise precision is infinite; drop the "
          "dependent columns of Y");
    unexplained_ = r.bottomRightCorner(k, k);

    Matrix whitened = transpose_of(r.topLeftCorner(p, p));
    solve_upper_transposed(triangle_of(model.feature_prior.root()), whitened);
    r.topLeftCorner(p, p) = transpose_of(whitened);
    nearly_orthogonalise_rows(r.topRows(p), p, kInfinity);
    orthogonalise_rows(r.topRows(p), p);
    eigenvalues_ = r.topLeftCorner(p, p).rowwise().squaredNorm();
    explained_ = r.topRightCorner(p, k);
    greatest = eigenvalues_.maxCoeff();
    if (!(greatest > kLeastSquare))
      throw BadInput("X does not vary, so the evidence does not depend on alpha");
    least = (eigenvalues_.array() > threshold * threshold * greatest)
                .select(eigenvalues_, greatest)
                .minCoeff();
  }

  struct Point {
    double value, slope;  // twice the log evidence up to a constant, and its slope in ln alpha
    Matrix triangle;      // of S
  };

  Point at(double log_alpha) const {
    check_interrupt();
    const Vector ratios = eigenvalues_ / std::exp(log_alpha);
    const Vector kept = (1 + ratios.array()).inverse(), taken = ratios.cwiseProduct(kept);
    const Matrix rows = kept.cwiseSqrt().asDiagonal() * explained_;
    Matrix triangle = unexplained_, solved = transpose_of(rows);
    absorb_rows(rows, triangle);
    solve_upper_transposed(triangle, solved);
    const double k = triangle.rows();
    return {-k * ratios.array().log1p().sum() - n_free_ * log_gram_determinant(triangle),
            k * taken.sum() - n_free_ * taken.dot(column_sums(solved.cwiseAbs2())),
            std::move(triangle)};
  }

  Matrix noise_precision(double log_alpha) const {
    const Matrix triangle = at(log_alpha).triangle, root = inverse_transposed(triangle);
    if (!(scaled_inverse_norm(triangle, column_sums(triangle.cwiseAbs2()).cwiseSqrt(), 1e13) <
          1e13))
      throw BadInput(
          "X fits a combination of the targets almost exactly, so their noise precision is "
          "infinite; drop one of those columns of Y");
    return n_free_ * product(root.transpose(), root);
  }

  // Differences of the value below this are rounding.
  double resolution() const { return 1e-12 * n_free_ * unexplained_.rows(); }

  double least, greatest;

 private:
  Index n_free_;
  Vector eigenvalues_;
  Matrix explained_, unexplained_;
};

BestEvidence search(const Profile& profile) {
  const double low = std::log(kBelow * profile.least), high = std::log(kAbove * profile.greatest);
  const Profile::Point first = profile.at(low), last = profile.at(high);
  int end = first.value > last.value + profile.resolution() ? -1 : 1;
  double best = end < 0 ? low : high,
         best_value = std::max(first.value, last.value) + profile.resolution();
  // There may be several peaks. Each lies where the slope changes sign.
  double slope = first.slope;
  for (double start = low; start < high; start += kGridStep) {
    double left = start, right = std::min(start + kGridStep, high);
    const bool was_rising = std::exchange(slope, profile.at(right).slope) > 0;
    if (!was_rising || slope > 0) continue;
    for (int halving = 0; halving < 40; ++halving) {
      const double middle = (left + right) / 2;
      (profile.at(middle).slope > 0 ? left : right) = middle;
    }
    if (const double value = profile.at(left).value; value > best_value)
      std::tie(best, best_value, end) = std::tuple{left, value, 0};
  }
  return {std::exp(best), profile.noise_precision(best), end};
}

// The profile has one triangle for all targets, so a row cannot count for only some of them.
void require_whole_rows(const Data& data) {
  if (!data.omit_nan || data.n_targets() == 1) return;
  const std::vector<Indices> patterns = target_patterns(data);
  if (patterns.size() == 1) return;
  const Vector whole = DataRows(data).all_weights();
  for (const Indices& targets : patterns) {
    const Vector own = DataRows(data, targets).all_weights();
    for (Index i = 0; i < own.size(); ++i)
      if (own[i] != whole[i])
        throw BadInput("row " + std::to_string(i) +
                       " of Y lacks only some of its targets, but a full noise precision is learnt "
                       "from whole rows; drop such rows, or fit the targets apart");
  }
}

BestEvidence search_observed(const Data& data, const Model& model) {
  require_whole_rows(data);
  if (plan_for(DataRows(data), model, Need::variances).form == Form::primal)
    return search(Profile(data, model));
  const RowSpace space(data, model, RowSpace::Basis::unwanted);
  return search(Profile(space.data, space.model));
}

}  // namespace

BestEvidence maximize_evidence(const Data& data, const Model& model) {
  if (!model.has_proper_prior())
    throw BadInput(std::string("there is no evidence to maximise: ") + kImproperPrior);
  if (data.weights.cols > 1)
    throw BadInput("sample_weight must have one weight per row to learn a full noise precision");
  const auto observed = ObservedTargets::of(data, model, 1);
  if (!observed) return search_observed(data, model);
  BestEvidence best = search_observed(observed->data, observed->model);
  best.noise_precision = observed->spread(transpose_of(observed->spread(best.noise_precision)));
  return best;
}

}  // namespace ridgekit

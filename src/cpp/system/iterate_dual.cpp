#include "linalg/blocks.hpp"
#include "linalg/krylov.hpp"
#include "system/iterative.hpp"

namespace ridgekit {
namespace {

// The prior bounds the eigenvalues for free. Below this, only the true bound can show the answer.
constexpr double kLeastDualBound = 1e-5;
// Probes that outlast this many filters show rows that are nearly dependent.
constexpr int kMostDualFilters = 3;

// F (B V B' + shift I) F, where V inverts the prior and F makes the diagonal 1.
class DualOperator {
 public:
  DualOperator(const SparseSystem& system, const Vector& variances, double shift)
      : system_(system), variances_(variances) {
    const Vector diagonal = system.row_squares(variances).array() + shift;
    scales = inverse_roots((system.roots.array() > 0).select(diagonal, 0));
    shifts_ = shift * scales.cwiseAbs2();
    least_bound = (scales.array() > 0).select(shifts_, 1).minCoeff();
    // Centring annuls one direction, along which no right side lies. It gets an eigenvalue near 1.
    if (system.summary.moments().is_centred)
      annulled_ = scales.cwiseProduct(system.roots).stableNormalized();
  }

  // V B' F u
  const Matrix& deviation(const Matrix& u) const {
    scale_rows(scales, u, by_sample_);
    system_.transposed_times(by_sample_, by_feature_);
    if (!is_even_) scale_rows(variances_, by_feature_, by_feature_);
    return by_feature_;
  }

  void operator()(const Matrix& u, Matrix& image) const {
    system_.times(deviation(u), image);
    scale_rows(scales, image, image);
    add_scaled_rows(shifts_, u, image);
    if (annulled_.size()) add_outer(annulled_, weighted_row_sum(annulled_, u), image);
  }

  Vector scales;
  double least_bound;  // on the eigenvalues

 private:
  const SparseSystem& system_;
  const Vector& variances_;
  const bool is_even_ = (variances_.array() == 1).all();
  Vector shifts_, annulled_;
  mutable Matrix by_sample_, by_feature_;
};

bool removes_probes(Krylov& krylov, const Vector& mask) {
  Matrix probes = random_probes(mask, kProbes);
  for (int round = 0; round < kMostDualFilters && !krylov.is_spent(); ++round) {
    krylov.filter(probes);
    if (column_norms(probes).maxCoeff() < kVanished) return true;
  }
  return false;
}

}  // namespace

std::optional<Iterate> iterate_in_dual(const SparseProblem& problem, Index steps_left) {
  const SparseSystem& system = problem.system;
  const Index p = system.squares.size();
  const double shift = problem.shift;
  if (system.summary.moments().n_samples >= p || (shift > 0 && system.prior.rank() < p)) return {};
  // Without a shift the prior plays no part, and the shortest solution is the Euclidean one.
  const Vector is_lost = system.lost_features(shift),
               variances = (is_lost.array() > 0)
                               .select(0, shift > 0 ? system.precisions.cwiseInverse().eval()
                                                    : Vector::Ones(p)),
               spreads = system.squares.cwiseProduct(variances);
  // The dual cannot see a dependence among a few features beside which the prior is lost.
  const bool is_deficient = is_lost.any() || system.surplus_features(shift) > 0;
  if (has_drowning_column(spreads) || !(is_deficient || system.has_firm_prior(shift))) return {};
  system.sparse.x().by_columns();

  const DualOperator matrix(system, variances, shift);
  // A row without entries has no equation to solve.
  if (shift == 0 && (matrix.scales.array() > 0).count() < system.summary.moments().n_samples)
    return {};
  Krylov krylov(matrix, steps_left);
  double least = matrix.least_bound;
  if (least < kLeastDualBound) {
    if (!removes_probes(krylov, matrix.scales)) return {};
    least = krylov.least_eigenvalue;
  }
  // A residual r leaves an error e with e' Lambda e <= r'(B V B' + shift I)^-1 r.
  const double amplification =
      std::sqrt(problem.norms.cwiseAbs2().cwiseProduct(variances).maxCoeff() / least);
  Matrix right, image;
  scale_rows(matrix.scales, problem.misfit, right);
  const Vector loosest = kLeastReduction * column_norms(right);
  const Matrix u = krylov.solve(
      right,
      [&](const Vector& energy) -> Vector {
        return (problem.aim(std::sqrt(shift) * energy) / amplification).cwiseMin(loosest);
      },
      kEpsilon);
  matrix(u, image);
  right -= image;
  Iterate found{problem.start + matrix.deviation(u)};
  // The true residual, and the rounding in finding it and the coefficients from a large u.
  const Vector errors = amplification * (column_norms(right) + 4 * kEpsilon * column_norms(u));
  if (!(errors.array() <= problem.promise(found.coef).array()).all()) return {};
  found.meets_promise = true;
  found.is_rank_deficient = is_deficient;
  found.methods |= kDual;
  return found;
}

}  // namespace ridgekit

#include "data/run_products.hpp"
#include "factor/refinement.hpp"
#include "linalg/blocks.hpp"
#include "linalg/krylov.hpp"
#include "linalg/null_space.hpp"
#include "runtime/memory.hpp"
#include "system/gradient.hpp"
#include "system/iterative.hpp"
#include "system/preconditioner.hpp"

namespace ridgekit {
namespace {

constexpr int kMostFilters = 8, kMostExtensions = 2;
// The prior bounds the eigenvalues for free. Below this, probing for the true bound takes fewer
// steps.
constexpr double kLeastPrimalBound = 1e-7;
// Above this eigenvalue, the noise of a singular problem's gradient leaves the fit nine digits.
constexpr double kLeastSingularBound = 1e-6;
// A column with entries in this share of the rows goes into the preconditioner's block.
constexpr double kDenseShare = 0.25;
// One solve lowers a residual by no more than this, which its own rounding would undo.
constexpr double kSolveReduction = 1e-13;
// A correction aims this far below the promise, so that the next one can show it met.
constexpr double kShareOfPromise = 1e-5;
// The multiply-adds that the QR factor of the block may take, and the bounds on its columns.
constexpr double kBlockWork = 2e10, kLeastBlock = 64, kMostBlock = 1000;
// An entry of a null vector above this share of the largest is never taken for noise.
constexpr double kMostNullNoise = 1e-7;
// Up to this many null vectors are found one by one. More are left to an even preconditioner.
constexpr Index kManyProbes = 64;
// A column whose squares are this far above the others' costs nothing in the shortest solution.
constexpr double kWeightless = 1e9;

// F (B'B + shift Lambda) F', which is never formed: its rounding is that of B, not of its square.
class PrimalIteration {
 public:
  PrimalIteration(const SparseProblem& problem, Preconditioner change, Index& steps_left)
      : preconditioner(std::move(change)),
        problem_(problem),
        system_(problem.system),
        shifts_(problem.shift * system_.precisions),
        gram_(system_.sparse.x().by_rows(), system_.sparse.weights, shifts_.size()),
        krylov_(*this, steps_left) {}
  PrimalIteration(const PrimalIteration&) = delete;

  void operator()(const Matrix& u, Matrix& image) const {
    preconditioner.to_features(u, w_);
    if (images_.empty() || images_[0].cols() != u.cols()) images_ = gram_.parts_for(u.cols());
    const Vector& mean = system_.sparse.offset;
    const Vector total = gram_.add_product(w_, weighted_row_sum(mean, w_), images_).linear;
    image.setZero(w_.rows(), w_.cols());
    for (Matrix& part : images_) {
      image += part;
      part.setZero();
    }
    add_outer(mean, -total, image);
    if (problem_.shift > 0) add_scaled_rows(shifts_, w_, image);
    preconditioner.from_features(image);
  }

  enum class Finding { nothing, regular, singular };

  // Filters the probes until they vanish, or lie in the null space by the rank rule.
  Finding examine(Matrix& probes, int most_filters) {
    for (int round = 0; round < most_filters && !krylov_.is_spent(); ++round) {
      krylov_.filter(probes);
      if (column_norms(probes).maxCoeff() < kVanished) return Finding::regular;
      preconditioner.to_features(probes, w_);
      system_.times(w_, fitted_);
      const Matrix squares = w_.cwiseAbs2();
      const Vector held = column_dots(fitted_, fitted_) + weighted_row_sum(shifts_, squares),
                   sizes = weighted_row_sum(system_.raw_squares + shifts_, squares);
      if ((held.array() <= std::pow(system_.threshold(), 2) * sizes.array()).all())
        return Finding::singular;
    }
    return Finding::nothing;
  }

  double least_eigenvalue() const { return std::min(krylov_.least_eigenvalue, 1.0); }

  // `least` bounds the eigenvalues from below, those of the null space apart.
  Iterate solve(double least, bool is_singular) {
    const double stretch = std::max(preconditioner.amplification(problem_.norms), 1e-100),
                 amplification = stretch / least;
    const Vector misfits = column_norms(problem_.misfit);
    // The gradient along a dependence that holds only to rounding never falls below this.
    const Vector noise = (is_singular ? 4 * kEpsilon : 0) * problem_.target_norms;
    Matrix gradient;
    system_.transposed_times(fitted_ = problem_.misfit, gradient);
    Iterate found{problem_.start};
    Vector aim = problem_.aim(misfits);
    Matrix step;
    const auto find_step = [&](Krylov::Goals goals) {
      preconditioner.to_features(krylov_.solve(std::move(gradient), goals, kSolveReduction), step);
    };
    preconditioner.from_features(gradient);
    const Vector loosest = kLeastReduction * column_norms(gradient);
    find_step([&](const Vector& energy) -> Vector {
      aim = problem_.aim((misfits.cwiseAbs2() - energy.cwiseAbs2()).cwiseMax(0).cwiseSqrt());
      return (aim / amplification).cwiseMin(loosest).cwiseMax(noise);
    });
    found.coef += step;
    // The gradient's rounding passes through the preconditioner twice.
    const double growth = amplification * std::max(stretch, 1.0);
    found.meets_promise =
        !krylov_.is_spent() &&
        (growth * misfits.array() <= system_.harmless_growth() * problem_.target_norms.array())
            .all();
    if (found.meets_promise || krylov_.is_spent()) return found;

    // Each correction measures the error that was left before it, as a share of the promise.
    found.methods |= kRefinement;
    const Index k = problem_.problems.size();
    const auto propose = [&] {
      gradient.setZero(found.coef.rows(), found.coef.cols());
      gradient.leftCols(k) = exact_gradient(system_.summary, Penalty(system_.prior),
                                            problem_.problems, found.coef.leftCols(k))
                                 .of_coef;
      preconditioner.from_features(gradient);
      const Vector promise = problem_.promise(found.coef),
                   enough = aim.cwiseMax(kShareOfPromise * promise);
      find_step([&](const Vector&) -> Vector { return (enough / amplification).cwiseMax(noise); });
      Matrix scaled;
      scale_rows(problem_.norms, step, scaled);
      const Vector sizes = column_norms(scaled);
      if (krylov_.is_spent() || !sizes.allFinite()) return kInfinity;
      return Vector((sizes.array() > 0).select(sizes.cwiseQuotient(promise), 0)).maxCoeff();
    };
    found.meets_promise = refine(1, 1, propose, [&](bool) { found.coef += step; }).last_step <= 1;
    // A correction that stops at the noise says nothing of a direction that is this weak.
    if (least < kLeastSingularBound)
      found.meets_promise &=
          (amplification * noise.array() <= problem_.promise(found.coef).array()).all();
    return found;
  }

  const Preconditioner preconditioner;

 private:
  const SparseProblem& problem_;
  const SparseSystem& system_;
  const Vector shifts_;
  const RunGram gram_;
  mutable Matrix w_, fitted_;
  mutable std::vector<Matrix> images_;
  Krylov krylov_;
};

using Finding = PrimalIteration::Finding;

// Adds the features whose score is above `least`, the highest first, as far as the block's QR
// factor stays affordable. Returns whether it grew.
bool extend_block(const Vector& scores, double least, Index n_rows, Indices& block) {
  const auto most =
      static_cast<Index>(std::clamp(std::sqrt(kBlockWork / n_rows), kLeastBlock, kMostBlock));
  Indices added;
  for (Index j = 0; j < scores.size(); ++j)
    if (scores[j] > least && !std::ranges::binary_search(block, j)) added.push_back(j);
  std::ranges::stable_sort(added, {}, [&](Index j) { return -scores[j]; });
  added.resize(std::min(std::ssize(added), most - std::ssize(block)));
  block.insert(block.end(), added.begin(), added.end());
  std::ranges::sort(block);
  return !added.empty();
}

// Null vectors as rows, from filtered probes.
Matrix null_rows_from(const PrimalIteration& iteration, const Matrix& probes, const Vector& norms,
                      double threshold) {
  const double noise =
      std::min(100 * threshold / std::sqrt(iteration.least_eigenvalue()), kMostNullNoise);
  Matrix vectors;
  iteration.preconditioner.to_features(probes, vectors);
  return reduced_null_rows(std::move(vectors), norms, noise);
}

// Moves along the null vectors to the coefficients nearest the prior mean.
void shorten(const SparseProblem& problem, const Matrix& null_rows, Iterate& found) {
  const Matrix before = found.coef;
  NullSpace(null_rows).remove_from(found.coef, problem.start);
  // A long move magnifies the errors of the null vectors, which must not reach the fitted values.
  const SparseSystem& system = problem.system;
  Matrix moved, terms;
  system.times(found.coef - before, moved);
  scale_rows(system.raw_squares.cwiseSqrt(), found.coef, terms);
  const Vector allowed =
      problem.aim(problem.target_norms) + system.threshold() * column_norms(terms);
  found.meets_promise &= (column_norms(moved).array() <= allowed.array()).all();
}

// The steps lead to the shortest solution in the preconditioner's norm. So with too many null
// vectors to list, it is made even over the features that they involve.
std::optional<Iterate> iterate_with_even_scales(const SparseProblem& problem,
                                                const Vector& diagonal, const Vector& involved,
                                                Index& steps_left) {
  const Vector sizes = diagonal.cwiseProduct(involved);
  const double typical = typical_of(sizes);
  if ((sizes.array() > 0 && sizes.array() * kWeightless < typical).any()) return {};
  Indices block;
  extend_block(sizes, kWeightless * typical, problem.system.roots.size(), block);
  PrimalIteration iteration(
      problem,
      {problem.system, problem.shift, (sizes.array() > 0).select(typical, diagonal), block,
       std::sqrt(kWeightless)},
      steps_left);
  // A dependence among the large columns, or a small difference of them, would cost something.
  if (iteration.preconditioner.null_rows.rows() > 0 ||
      iteration.preconditioner.amplification(std::sqrt(typical) * involved) > 2)
    return {};
  Matrix probes = random_probes(iteration.preconditioner.scales(), kProbes);
  if (iteration.examine(probes, kMostFilters) != Finding::singular) return {};
  Iterate found = iteration.solve(iteration.least_eigenvalue(), true);
  found.is_rank_deficient = true;
  return found;
}

}  // namespace

Iterate iterate_in_primal(const SparseProblem& problem, Index steps_left, Index spare_steps) {
  const SparseSystem& system = problem.system;
  const Index n = system.roots.size(), p = system.squares.size();
  const Vector shifts = problem.shift * system.precisions,
               is_lost = system.lost_features(problem.shift),
               diagonal = (is_lost.array() > 0).select(0, system.squares + shifts),
               norms = diagonal.cwiseSqrt();
  const auto finish = [&](Iterate found) {
    found.is_rank_deficient |= is_lost.any();
    return found;
  };
  const double bound = (diagonal.array() > 0).select(shifts.cwiseQuotient(diagonal), 1).minCoeff();
  if (bound >= kLeastPrimalBound && (is_lost.any() || system.has_firm_prior(problem.shift)))
    return finish(PrimalIteration(problem, {system, problem.shift, diagonal, {}}, steps_left)
                      .solve(bound, false));
  if (system.surplus_features(problem.shift) >= kManyProbes)
    if (auto found = iterate_with_even_scales(problem, diagonal, Vector::Ones(p), steps_left))
      return finish(std::move(*found));

  Indices block;
  const Indices& counts = system.sparse.x().column_counts();
  extend_block(
      Vector::NullaryExpr(p, [&](Index j) { return double(counts[j]) * (diagonal[j] > 0); }),
      kDenseShare * n, n, block);
  std::optional<PrimalIteration> iteration;
  Matrix probes;
  Finding finding;
  for (int extension = 0;; ++extension) {
    iteration.emplace(problem, Preconditioner(system, problem.shift, diagonal, block), steps_left);
    probes = random_probes(iteration->preconditioner.scales(), kProbes);
    finding = iteration->examine(probes, 1);
    if (finding == Finding::regular || extension == kMostExtensions) break;
    // The features on which the probes linger far more than on others are nearly dependent.
    const Vector lingering = probes.rowwise().norm();
    if (!extend_block(lingering, std::max(10 * typical_of(lingering), 10 * kVanished), n, block))
      break;
  }
  if (finding == Finding::nothing) finding = iteration->examine(probes, kMostFilters);

  Matrix null_rows = iteration->preconditioner.null_rows;
  bool has_whole_null_space = finding != Finding::nothing;
  if (finding == Finding::singular) {
    Matrix more = null_rows_from(*iteration, probes, norms, system.threshold());
    if (more.rows() == probes.cols()) {
      require_memory(8.0 * kManyProbes * (n + p), "the null space of the design", "raise alpha");
      probes = random_probes(iteration->preconditioner.scales(), kManyProbes);
      has_whole_null_space = iteration->examine(probes, kMostFilters) == Finding::singular;
      more = null_rows_from(*iteration, probes, norms, system.threshold());
      has_whole_null_space &= more.rows() < probes.cols();
    }
    null_rows.conservativeResize(null_rows.rows() + more.rows(), p);
    null_rows.bottomRows(more.rows()) = more;
    if (!has_whole_null_space)
      if (auto found = iterate_with_even_scales(
              problem, diagonal, column_sums(null_rows.cwiseAbs()).cwiseSign(), steps_left))
        return finish(std::move(*found));
  }
  if (!has_whole_null_space) steps_left = spare_steps;
  Iterate found = iteration->solve(iteration->least_eigenvalue(), finding == Finding::singular);
  found.meets_promise &= has_whole_null_space;
  found.is_rank_deficient = null_rows.rows() > 0;
  if (found.is_rank_deficient) shorten(problem, null_rows, found);
  return finish(std::move(found));
}

}  // namespace ridgekit

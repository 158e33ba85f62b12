#include "system/iterate_penalised.hpp"

#include "factor/ladder.hpp"
#include "linalg/blocks.hpp"
#include "system/sparse_plan.hpp"

namespace ridgekit {
namespace {

// The heavy columns' factor is read at every step, so it must stay small beside X.
constexpr Index kLeastHeavy = 8, kMostHeavy = 2048;
// Conjugate gradients gain ten digits in this many steps times the root of the condition.
constexpr double kStepsPerRoot = 12;
// Below this, the prior is too weak a bound for the true residual to show the answer.
constexpr double kLeastDualEigenvalue = 1e-5;
// Runs of equal length follow each other up to this length, which spares mispredicted branches.
constexpr Index kLongestSortedRun = 64;

// The columns to set apart, in rising order: as many as pay for their share of the preconditioner.
// `spreads` are their squares times their variances.
Indices heavy_columns(const Vector& spreads, const Indices& counts, Index n_rows,
                      const Vector& shifts) {
  // A column far below the diagonal that the lighter ones make does no harm.
  const double shift = shifts.minCoeff(), of_all = shift + spreads.sum() / n_rows,
               harmless =
                   (shift + (spreads.array() < of_all).select(spreads, 0).sum() / n_rows) / 4;
  Indices order;
  for (Index j = 0; j < spreads.size(); ++j)
    if (spreads[j] > harmless) order.push_back(j);
  const Index most = std::min({kMostHeavy, n_rows / 2, std::ssize(order)});
  const auto is_heavier = [&](Index a, Index b) {
    return std::pair(spreads[a], b) > std::pair(spreads[b], a);
  };
  std::nth_element(order.begin(), order.begin() + most, order.end(), is_heavier);
  std::sort(order.begin(), order.begin() + most, is_heavier);
  const double n_shifts = group_by_shift(shifts).size(), n_columns = shifts.size(),
               n_entries = std::reduce(counts.begin(), counts.end());
  const double step = entry_cost_of_block(shifts.size()) * (2 * n_entries + 6.0 * n_rows);
  double light_spreads = spreads.sum(), heavy_entries = 0, least_cost = kInfinity;
  Index best = 0;
  for (Index h = 0, taken = 0, last = -1; h > last;
       last = std::exchange(h, std::min(most, std::max(kLeastHeavy, h + h / 3)))) {
    for (; taken < h; ++taken) {
      light_spreads -= spreads[order[taken]];
      heavy_entries += counts[order[taken]];
    }
    const double next = h < std::ssize(order) ? spreads[order[h]] : harmless;
    const double diagonal = shift + std::max(light_spreads, 0.0) / n_rows,
                 steps = kStepsPerRoot * std::sqrt(2 + next / diagonal),
                 factor = kEntryCost * heavy_entries * (2 + heavy_entries / n_rows) / 2 +
                          double(h) * h * (h / 6.0 + kGramEntryCost);
    const double cost = n_shifts * factor + steps * (step + (8 * n_shifts + n_columns) * h * h);
    if (cost < least_cost) least_cost = cost, best = h;
  }
  order.resize(best);
  std::ranges::sort(order);
  return order;
}

}  // namespace

PenalisedIteration::PenalisedIteration(const SparseSystem& system, const Vector& shifts)
    : system_(system) {
  const Moments& moments = system.summary.moments();
  const double greatest = shifts.maxCoeff();
  if (!(greatest > 0 && greatest * system.precisions.maxCoeff() < kGreatestSquare)) return;
  if (moments.n_samples < moments.n_features && system.prior.rank() == moments.n_features) {
    variances_ = system.precisions.cwiseInverse();
    const Vector spreads = system.squares.cwiseProduct(variances_);
    is_dual_ = !has_drowning_column(spreads);
    if (is_dual_) {
      prepare_dual(spreads, shifts);
      return;
    }
  }
  matrix_.runs = &system.sparse.x().by_rows();
  matrix_.factors = system.sparse.weights;
  if (moments.is_centred) matrix_.mean = system.sparse.offset;
  matrix_.diagonal = system.squares;
  matrix_.penalties = system.precisions;
}

// The unknowns are the weights times the residuals, over the shift.
void PenalisedIteration::prepare_dual(const Vector& spreads, const Vector& shifts) {
  const SparseMatrix& x = system_.sparse.x();
  const Indices& counts = x.column_counts();
  const Indices heavy = heavy_columns(spreads, counts, x.rows, shifts);
  std::vector<std::int32_t> heavy_places(x.cols, -1), light_places(x.cols, -1);
  for (size_t c = 0; c < heavy.size(); ++c) heavy_places[heavy[c]] = static_cast<std::int32_t>(c);
  if (!heavy.empty()) matrix_.heavy = x.by_rows().select(heavy_places);
  matrix_.heavy_variances = take_columns(variances_, heavy);

  const auto length = [&](Index j) {
    return heavy_places[j] < 0 ? std::min(counts[j], kLongestSortedRun) : 0;
  };
  Indices ends(kLongestSortedRun + 2);
  for (Index j = 0; j < x.cols; ++j) ends[length(j) + 1] += length(j) > 0;
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  matrix_.factors.resize(ends.back());
  for (Index j = 0; j < x.cols; ++j) {
    if (length(j) == 0) continue;
    light_places[j] = static_cast<std::int32_t>(ends[length(j)]++);
    matrix_.factors[light_places[j]] = variances_[j];
  }
  light_columns_ = x.by_rows().transposed(matrix_.factors.size(), light_places);
  matrix_.runs = &light_columns_;

  const Vector& weights = system_.sparse.weights;
  Vector squares = Vector::Zero(x.rows);
  for (Index c = 0; c < light_columns_.n_runs(); ++c)
    for (Index e = light_columns_.starts[c]; e < light_columns_.starts[c + 1]; ++e)
      squares[light_columns_.indices[e]] +=
          matrix_.factors[c] * light_columns_.values[e] * light_columns_.values[e];
  matrix_.diagonal = (weights.array() > 0).select(squares, 0);
  matrix_.penalties = (weights.array() > 0).select(weights.cwiseInverse(), 0);
  matrix_.is_constrained = system_.summary.moments().is_centred;
}

bool PenalisedIteration::serves(double shift) const {
  const double rounding = std::pow(system_.threshold(), 2);
  return matrix_.runs &&
         matrix_.least_eigenvalue(shift) >=
             (is_dual_ ? kLeastDualEigenvalue : 1 / system_.harmless_growth()) &&
         (shift * system_.precisions.array() > rounding * system_.raw_squares.array()).all();
}

Iterate PenalisedIteration::solve(const SparseProblem& problem, Index& steps_left) {
  const Vector& own = problem.problems.shifts;
  Vector shifts = Vector::Constant(problem.misfit.cols(), own.maxCoeff());
  shifts.head(own.size()) = own;
  if (shifts.size() != shifts_.size() || shifts != shifts_) {
    shifts_ = least_ = shifts;
    for (Index c = 0; c < shifts.size(); ++c)
      least_[c] =
          c > 0 && shifts[c] == shifts[c - 1] ? least_[c - 1] : matrix_.least_eigenvalue(shifts[c]);
    gradients_.emplace(matrix_, std::move(shifts));
  }
  if (!gradients_->is_usable()) return {problem.start};
  return is_dual_ ? in_dual(problem, steps_left) : in_primal(problem, steps_left);
}

Iterate PenalisedIteration::in_primal(const SparseProblem& problem, Index& steps_left) const {
  const Vector misfits = column_norms(problem.misfit);
  if (!(misfits.array() <=
        system_.harmless_growth() * least_.array() * problem.target_norms.array())
           .all())
    return {problem.start};
  Matrix residuals = problem.misfit, gradient;
  system_.transposed_times(residuals, gradient);
  const auto goals = [&](const Vector& energy) -> Vector {
    return problem.aim((misfits.cwiseAbs2() - energy.cwiseAbs2()).cwiseMax(0).cwiseSqrt())
        .cwiseProduct(least_);
  };
  Iterate found{gradients_->solve(std::move(gradient), goals, steps_left)};
  found.coef += problem.start;
  found.meets_promise = steps_left > 0 && found.coef.allFinite();
  return found;
}

Iterate PenalisedIteration::in_dual(const SparseProblem& problem, Index& steps_left) const {
  // A residual r leaves an error e with e' Lambda e <= r' K^-1 r.
  const double spread = problem.norms.cwiseAbs2().cwiseProduct(variances_).maxCoeff();
  const Vector amplifications = (spread * least_.cwiseInverse()).cwiseSqrt(),
               unweigh = inverse_roots(system_.sparse.weights);
  Matrix right, deviation, image;
  scale_rows(unweigh, problem.misfit, right);
  const auto goals = [&](const Vector& energy) -> Vector {
    return problem.aim(shifts_.cwiseSqrt().cwiseProduct(energy)).cwiseQuotient(amplifications);
  };
  Matrix u = gradients_->solve(std::move(right), goals, steps_left);
  scale_rows(unweigh, u, u);
  system_.transposed_times(image = u, deviation);
  scale_rows(variances_, deviation, deviation);

  // The true residual, and the rounding in finding it and the coefficients from a large u.
  const Vector ones = Vector::Ones(u.cols());
  system_.times(deviation, image);
  combine(ones, shifts_, u, image);
  combine(-ones, ones, problem.misfit, image);
  scale_rows(unweigh, image, image);
  const Vector rounding =
      4 * kEpsilon * column_norms(u).array() * (spread + shifts_.array() / least_.array()).sqrt();
  const Vector errors = amplifications.cwiseProduct(gradients_->norms(std::move(image)) + rounding);
  deviation += problem.start;
  Iterate found{std::move(deviation)};
  found.meets_promise = (errors.array() <= problem.promise(found.coef).array()).all();
  found.methods |= kDual;
  return found;
}

}  // namespace ridgekit

#include "system/dual.hpp"

#include "linalg/product.hpp"
#include "linalg/qr.hpp"
#include "linalg/triangular.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "system/graded_rows.hpp"
#include "system/many_targets.hpp"

namespace ridgekit {
namespace {

// Subtracting a prediction this much larger than Y leaves Y only about eleven digits.
constexpr double kSwampingPrediction = 1e5;

// Fits the intercept and the unpenalised features to what the others leave. `x` is about `origin`.
void fit_free_part(const FeatureRows& features, const Data& data, const ArrayView& x,
                   const Vector& origin, Matrix residuals, const Matrix& prior_mean,
                   bool fit_intercept, Solution& solution) {
  const Indices &samples = features.samples(), &free = features.free_features();
  if (free.empty() && !fit_intercept) return;
  const Vector& weights = features.sample_weights();
  const auto require_finite = [&](const auto& values) {
    if (values.allFinite()) return;
    features.explain_non_finite();
    throw out_of_range("the fit", "too large");
  };
  // Only the residuals' mean is needed, unless X has dropped rows, which may hold NaN.
  if (free.empty() && std::ssize(samples) == x.rows && residuals.cols() > 1) {
    Vector shares(x.rows);
    put_columns(weights / weights.sum(), samples, shares);
    solution.intercept = product(shares, residuals) - product(product(shares, x), solution.coef);
    return require_finite(solution.intercept);
  }
  add_product(-1, x, solution.coef, residuals);
  const Matrix y = take_rows(residuals, samples);
  require_finite(y);
  if (free.empty()) {
    solution.intercept =
        y.row(0) + product(weights, Matrix(y.rowwise() - y.row(0))) / weights.sum();
    return;
  }
  Matrix x_free(y.rows(), std::ssize(free));
  for (Index i = 0; i < x_free.rows(); ++i)
    for (Index f = 0; f < x_free.cols(); ++f) x_free(i, f) = x(samples[i], free[f]);
  Vector free_origin = take_columns(origin, free);
  if (data.x_origin) free_origin += take_columns(*data.x_origin, free);
  const Solution part = solve_problems(
      DataRows({x_free, y, weights.transpose(), {}, false, &free_origin}),
      Semidefinite(x_free.cols()),
      {Vector::Zero(y.cols()), {}, {}, prior_mean.size() ? take_rows(prior_mean, free) : Matrix()},
      fit_intercept);
  for (Index f = 0; f < x_free.cols(); ++f) solution.coef.row(free[f]) = part.coef.row(f);
  solution.intercept = part.intercept;
  solution.methods |= part.methods;
  if (part.is_rank_deficient[0]) solution.is_rank_deficient = part.is_rank_deficient;
}

}  // namespace

DualSystem::DualSystem(const DataRows& rows, const Semidefinite& prior, bool fit_intercept,
                       const Ladder::Rules& rules, const std::optional<RoundedRules>& rounded)
    : rows_(rows),
      prior_(prior),
      identity_(prior.size()),
      fit_intercept_(fit_intercept),
      rules_(rules),
      rounded_(rounded) {}

void DualSystem::set_rules(const Ladder::Rules& rules) {
  rules_ = rules;
  for (const auto& made : reductions_)
    if (made && made->system) made->system->ladder().set_rules(rules);
}

void DualSystem::borrow(DualSystem& lender) {
  lender.set_rules(rules_);
  lender_ = &lender;
}

DualSystem::Reduction& DualSystem::reduction(bool is_shifted, std::optional<Moments> known) {
  if (lender_) return lender_->reduction(is_shifted, std::move(known));
  const bool uses_prior = is_shifted && !prior_.is_identity();
  std::unique_ptr<Reduction>& found = reductions_[uses_prior];
  if (found) return *found;
  const Semidefinite& prior = uses_prior ? prior_ : identity_;
  std::unique_ptr<Reduction> made(new Reduction{{rows_, prior, fit_intercept_}, {}});
  if (made->features.samples().empty()) throw NoData();
  if (made->features.n_features > 0)
    made->system.emplace(made->features, rows_.data(), prior, rules_, rounded_, std::move(known));
  else
    rows_.data().check_all();
  return *(found = std::move(made));
}

Solution DualSystem::fit_reduced(const DataRows& rows, const Problems& problems,
                                 Reduction& reduction) const {
  const FeatureRows& features = reduction.features;
  if (reduction.system)
    if (auto many = fit_many_targets(rows, features, *reduction.system, problems, fit_intercept_))
      return std::move(*many);
  const AnchoredTargets targets(rows, features, problems, fit_intercept_);
  const Matrix reduced = features.reduce_targets(targets.y);
  Matrix start = problems.prior_mean;
  for (const Index j : start.size() ? features.free_features() : Indices()) start.row(j).setZero();
  Solution solution(0, problems.size());
  if (reduction.system) {
    solution = reduction.system->solve(reduced, problems.shifts, start);
  } else {
    solution.coef = start.size() ? start : zeros(rows.n_features, problems.size());
    // The prior alone holds the penalised features, so it must register beside each of them.
    const Vector floors =
        rank_threshold(std::ssize(features.samples()), rows.n_features) * features.feature_norms();
    const double least_shift = floors.cwiseAbs2().cwiseProduct(features.variances()).maxCoeff();
    for (const Indices& group : group_by_shift(problems.shifts))
      if (const double shift = problems.shifts[group[0]];
          shift <= least_shift || features.hides_prior(shift))
        for (const Index c : group) solution.is_rank_deficient[c] = true;
  }
  fit_free_part(features, rows.data(), targets.x, targets.x_origin, targets.y, problems.prior_mean,
                fit_intercept_, solution);
  if (fit_intercept_)
    solution.intercept += targets.y_origin - product(targets.x_origin, solution.coef);
  solution.methods |= kDual;
  solution.n_samples = {std::ssize(features.samples())};
  return solution;
}

Solution DualSystem::fit(const DataRows& rows, const Problems& problems) {
  require_memory(2.0 * (rows.n_features + 2 * rows.n_rows) * (problems.size() + 1),
                 "the coefficients", "fit fewer targets or alphas at a time");
  if (&rows != &rows_) rows.data().check_values(rows.data().y, "Y");
  Indices parts[2];
  for (Index c = 0; c < problems.size(); ++c)
    parts[problems.shifts[c] > 0 && !prior_.is_identity()].push_back(c);
  if (parts[0].empty() || parts[1].empty())
    return fit_reduced(rows, problems, reduction(parts[0].empty()));
  Solution solution(rows.n_features, problems.size());
  for (const bool is_shifted : {false, true}) {
    const Solution part =
        fit_reduced(rows, problems.subset(parts[is_shifted]), reduction(is_shifted));
    solution.put(part, parts[is_shifted]);
    solution.n_samples = part.n_samples;
  }
  return solution;
}

// One less a leverage is the shift times the inverse's diagonal entry, which tends to that of the
// projector on the null space.
Vector DualSystem::leverages(double shift) {
  auto& [features, system] = reduction(shift > 0);
  Vector slack = Vector::Zero(rows_.n_rows), leverages = slack;
  if (system) {
    const Vector shifts = Vector::Constant(1, shift);
    std::vector<Inverse> inverses = system->inverses(shifts);
    regrade(features, *system, shifts, inverses);
    Inverse& inverse = inverses[0];
    if (shift > 0)
      slack = shift * product(Matrix(features.expand(inverse.root.transpose()).cwiseAbs2()),
                              inverse.variances)
                          .transpose();
    if (inverse.null.rows() > 0) {
      solve_upper_transposed(triangle_of(inverse.null.transpose()), inverse.null);
      slack += features.expand(inverse.null.transpose()).rowwise().squaredNorm().transpose();
    }
  }
  for (Index i = 0; i < std::ssize(features.samples()); ++i) {
    const Index row = features.samples()[i];
    leverages[row] = std::max(1 - slack[row] / features.sample_weights()[i], 0.0);
  }
  return leverages;
}

AnchoredTargets::AnchoredTargets(const DataRows& rows, const FeatureRows& features,
                                 const Problems& problems, bool fit_intercept)
    : x_origin(Vector::Zero(rows.n_features)),
      y_origin(Vector::Zero(rows.n_targets)),
      x(rows.data().x),
      y(rows.n_rows, rows.n_targets),
      shifted_(x, x_origin) {
  rows.read_targets(0, y);
  const Index anchor = features.samples()[0];
  if (fit_intercept) {
    y_origin = y.row(anchor);
    y.rowwise() -= y_origin;
  }
  if (features.whole()) {
    x_origin = features.origin();
    x = *features.whole();
  } else if (fit_intercept && (problems.prior_mean.size() || !features.free_features().empty())) {
    x.middle_rows(anchor, 1).copy_to(x_origin.data(), x_origin.size());
    x = shifted_;
  }
  y = problems.from_targets(y);
  y_origin = problems.from_targets(y_origin);
}

bool prior_mean_swamps(const Data& data, const Matrix& prior_mean) {
  if (prior_mean.size() == 0) return false;
  const auto largest = [](const Matrix& values) {
    return values.array().isNaN().select(0, values).cwiseAbs().maxCoeff();
  };
  // An offset of Y, which an intercept takes away, must not hide how little Y varies.
  const Matrix y = data.y.to_matrix();
  const Vector tops = y.array().isNaN().select(-kInfinity, y).colwise().maxCoeff();
  const double spread = largest(y.rowwise() - tops);
  return largest(product(data.x, prior_mean)) >
         kSwampingPrediction * (spread > 0 ? std::min(spread, largest(y)) : largest(y));
}

}  // namespace ridgekit
